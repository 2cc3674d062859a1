"""Compiling and tuning models."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from farm.api.session import PathLike, Session
from farm.model_files import BUILDABLE, TUNABLE, read_models
from farm.records import Result
from farm.spec.errors import NO_TARGET, UsageError
from farm.spec.file_kinds import seems_compiled
from farm.spec.options import BuildOptions, Goal, TuneOptions, VelaOptions
from farm.spec.request import Model
from farm.spec.target import OwnTarget
from farm.spec.times import Clock, Time
from farm.submission import Request, build_request, in_groups
from farm.targets import NamedTarget, Size, named_target, parse_limits
from farm.targets.lookup import target_of_file

Models = PathLike | Model | Iterable[PathLike | Model]
Targets = str | NamedTarget | Iterable[str | NamedTarget]

IDENTIFIED: Any = OwnTarget | None  # what an `identify` job gives
VELA_DEFAULTS = VelaOptions()


class Building(Session):
    def build(
        self,
        models: Models,
        targets: Targets,
        *,
        sram: Size | None = None,
        flash: Size | None = None,
        reserve: Size | None = None,
        latency: Time | None = None,
        cpu_clock: Clock | None = None,
        vela: VelaOptions = VELA_DEFAULTS,
        int_io: bool = False,
        verify: bool = False,
        measure: bool = False,
        output: PathLike | None = None,
        detach: bool = False,
        memory_mode: str | None = None,
    ) -> list[Result]:
        """Compile each model for each target, with Vela's schedule. A bad model fails alone."""
        options = BuildOptions(
            parse_limits(sram, flash, reserve, latency, cpu_clock), vela, int_io, verify, measure=measure
        )
        return self.run(_requests(models, targets, options, memory_mode), output=output, detach=detach)

    def tune(
        self,
        models: Models,
        targets: Targets | None = None,
        *,
        sram: Size | None = None,
        flash: Size | None = None,
        reserve: Size | None = None,
        latency: Time | None = None,
        cpu_clock: Clock | None = None,
        goal: Goal = "cycles",
        scheduler: Literal["any", "vela"] = "any",
        keep_input: bool = False,
        resident_weights: bool = False,
        together: bool = False,
        int_io: bool = False,
        verify: bool = False,
        measure: bool = False,
        output: PathLike | None = None,
        detach: bool = False,
        memory_mode: str | None = None,
    ) -> list[Result]:
        """Search for the best build of each model for each target. A compiled file needs no target."""
        options = TuneOptions(
            parse_limits(sram, flash, reserve, latency, cpu_clock),
            goal,
            scheduler,
            keep_input,
            int_io,
            verify,
            measure=measure,
            resident_weights=resident_weights,
        )
        if targets:
            requests = _requests(models, targets, options, memory_mode)
        else:
            requests = self._for_own_targets(_models(models), _checked(options), memory_mode)
        return self.run(in_groups(requests) if together else requests, output=output, detach=detach)

    def _for_own_targets(
        self, models: list[Model], options: BuildOptions | TuneOptions, memory_mode: str | None
    ) -> list[Request]:
        """Each compiled file for the target that it names. One that cannot be read fails alone."""
        if any(not model.error and not seems_compiled(model.data) for model in models):
            raise UsageError(NO_TARGET)
        answers = self.run([Request("identify", model, "", None, TuneOptions()) for model in models])
        requests = []
        for model, answer in zip(models, answers, strict=True):
            if answer.status != "ok":
                requests.append(
                    Request("tune", Model(model.name, b"", answer.error, model.path), "", None, options)
                )
            elif own := self._value(answer, IDENTIFIED):
                requests.append(build_request(model, target_of_file(own, memory_mode), options))
            else:
                raise UsageError(NO_TARGET)
        return requests


def as_target(target: str | NamedTarget, memory_mode: str | None = None) -> NamedTarget:
    if isinstance(target, str):
        return named_target(target, memory_mode)
    if memory_mode is not None:
        raise UsageError("`memory_mode` goes with a target's name. Give it to vela_target() instead.")
    return target


def _requests(
    models: Models, targets: Targets, options: BuildOptions | TuneOptions, memory_mode: str | None
) -> list[Request]:
    options = _checked(options)
    endings = TUNABLE if isinstance(options, TuneOptions) else BUILDABLE
    listed = [targets] if isinstance(targets, str | NamedTarget) else targets
    named = dict.fromkeys(as_target(target, memory_mode) for target in listed)
    return [build_request(model, target, options) for model in _models(models, endings) for target in named]


def _checked(options: BuildOptions | TuneOptions) -> BuildOptions | TuneOptions:
    try:
        return msgspec.convert(msgspec.to_builtins(options), type(options))
    except msgspec.ValidationError as error:
        raise UsageError(f"An option is wrong: {error}.") from None


def _models(models: Models, endings: Sequence[str] = TUNABLE) -> list[Model]:
    given = [models] if isinstance(models, str | os.PathLike | Model) else list(models)
    loaded = [model for model in given if isinstance(model, Model)]
    return read_models((Path(path) for path in given if not isinstance(path, Model)), endings) + loaded
