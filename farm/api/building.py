"""Compiling and tuning models."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from farm.api.session import PathLike, Session
from farm.spec.errors import UsageError
from farm.spec.options import BuildOptions, Goal, Limits, TuneOptions, VelaOptions
from farm.spec.request import Model, Request, Result, read_models
from farm.targets import NamedTarget, named_target, parse_size

Models = PathLike | Model | Iterable[PathLike | Model]
Targets = str | NamedTarget | Iterable[str | NamedTarget]
Size = int | str | None

VELA_DEFAULTS = VelaOptions()


class Building(Session):
    def build(
        self,
        models: Models,
        targets: Targets,
        *,
        sram: Size = None,
        flash: Size = None,
        reserve: Size = None,
        vela: VelaOptions = VELA_DEFAULTS,
        int_io: bool = False,
        verify: bool = False,
        output: PathLike | None = None,
        detach: bool = False,
        memory_mode: str | None = None,
    ) -> list[Result]:
        """Compile each model for each target, with Vela's schedule. A bad model fails alone."""
        options = BuildOptions(_limits(sram, flash, reserve), vela, int_io, verify)
        return self.run(_requests(models, targets, options, memory_mode), output=output, detach=detach)

    def tune(
        self,
        models: Models,
        targets: Targets,
        *,
        sram: Size = None,
        flash: Size = None,
        reserve: Size = None,
        goal: Goal = "cycles",
        scheduler: Literal["any", "vela"] = "any",
        keep_input: bool = False,
        int_io: bool = False,
        verify: bool = False,
        output: PathLike | None = None,
        detach: bool = False,
        memory_mode: str | None = None,
    ) -> list[Result]:
        """Search for the best build of each model for each target."""
        options = TuneOptions(_limits(sram, flash, reserve), goal, scheduler, keep_input, int_io, verify)
        return self.run(_requests(models, targets, options, memory_mode), output=output, detach=detach)


def build_request(model: Model, target: NamedTarget, options: BuildOptions | TuneOptions) -> Request:
    """A build or a tune, as the options say. A board's SRAM is its default limit."""
    kind = "tune" if isinstance(options, TuneOptions) else "build"
    limited = replace(options, limits=target.limits(options.limits))
    return Request(kind, model, target.name, target.target, limited)


def as_target(target: str | NamedTarget, memory_mode: str | None = None) -> NamedTarget:
    if isinstance(target, str):
        return named_target(target, memory_mode)
    if memory_mode is not None:
        raise UsageError("`memory_mode` goes with a target's name. Give it to vela_target() instead.")
    return target


def _requests(
    models: Models, targets: Targets, options: BuildOptions | TuneOptions, memory_mode: str | None
) -> list[Request]:
    try:
        options = msgspec.convert(msgspec.to_builtins(options), type(options))
    except msgspec.ValidationError as error:
        raise UsageError(f"An option is wrong: {error}.") from None
    listed = [targets] if isinstance(targets, str | NamedTarget) else targets
    named = dict.fromkeys(as_target(target, memory_mode) for target in listed)
    return [build_request(model, target, options) for model in _models(models) for target in named]


def _models(models: Models) -> list[Model]:
    given = [models] if isinstance(models, str | os.PathLike | Model) else list(models)
    loaded = [model for model in given if isinstance(model, Model)]
    return read_models(Path(path) for path in given if not isinstance(path, Model)) + loaded


def _limits(*sizes: Size) -> Limits:
    return Limits(*(None if size is None else parse_size(size) for size in sizes))
