"""Questions about one model: where its operators run, and whether a compiled file computes it."""

import re
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from farm.api.building import IDENTIFIED, VELA_DEFAULTS, as_target
from farm.api.session import PathLike, Session
from farm.model_files import model_files, read_file
from farm.spec.errors import ModelError, UsageError
from farm.spec.inspection import NOT_COMPILED, Inspection
from farm.spec.options import TuneOptions, VelaOptions
from farm.spec.partition import Partition
from farm.spec.request import CheckOptions, Model
from farm.spec.verdict import Verdict, VerifyOptions
from farm.store.artifacts import artifact_source, resolve_artifact
from farm.store.blobs import read_blob
from farm.submission import Request, verify_request
from farm.targets import NamedTarget
from farm.targets.lookup import target_of_file

_DEFAULTS = VerifyOptions()


class Checking(Session):
    def check(
        self,
        model: PathLike,
        target: str | NamedTarget,
        *,
        vela: VelaOptions = VELA_DEFAULTS,
        int_io: bool = False,
        memory_mode: str | None = None,
    ) -> Partition:
        """Where each operator of a model runs, and why."""
        named = as_target(target, memory_mode)
        request = Request(
            "check", read_file(Path(model)), named.name, named.target, CheckOptions(vela, int_io)
        )
        return self.ask(request, Partition)

    def verify(
        self,
        file: PathLike,
        model: PathLike | None = None,
        *,
        target: str | NamedTarget | None = None,
        inputs: Iterable[PathLike] = (),
        random_inputs: int = _DEFAULTS.random_inputs,
        seed: int = _DEFAULTS.seed,
    ) -> Verdict:
        """Check a compiled file against its source model. An artifact's id needs no model to be named.

        The model of a .pte is a TOSA graph, or a folder that has one for each delegate.
        """
        given, *more = map(read_or_refuse, model_files(Path(model), (".tosa",))) if model else [None]
        options = VerifyOptions(random_inputs=random_inputs, seed=seed)
        if is_artifact_id(file):
            compiled, source, accelerator = self._stored(str(file))
            source = given or source
            options = replace(options, accelerator=accelerator)
        elif given:
            compiled, source = read_or_refuse(file), given
        else:
            raise UsageError(f"Name the model that {file} was compiled from, with --model.")
        if target:
            options = replace(options, accelerator=as_target(target).target.accelerator)
        samples = [read_or_refuse(path) for path in inputs]
        return self.ask(verify_request(compiled, source, options, samples, [*filter(None, more)]), Verdict)

    def inspect(
        self, file: PathLike, target: str | NamedTarget | None = None, *, memory_mode: str | None = None
    ) -> Inspection:
        """What a compiled file needs and costs, on the target that it names unless one is given."""
        model = self._stored(str(file))[0] if is_artifact_id(file) else read_or_refuse(file)
        if target:
            named = as_target(target, memory_mode)
        else:
            own = self.ask(Request("identify", model, "", None, TuneOptions()), IDENTIFIED)
            if own is None:
                raise ModelError(NOT_COMPILED)
            named = target_of_file(own, memory_mode)
        found = self.ask(Request("inspect", model, named.name, named.target, TuneOptions()), Inspection)
        if found.milliseconds is not None and found.cpu_cycles is not None:
            cpu_ms = 1000 * found.cpu_cycles / (named.cpu_clock or named.target.core_clock)
            found = replace(found, latency_ms=found.milliseconds + cpu_ms)
        return replace(found, target=named.name)

    def _stored(self, prefix: str) -> tuple[Model, Model, str]:
        """An artifact, its source and its accelerator."""
        with self.store.read() as db:
            artifact = resolve_artifact(db, prefix)
            source, name, accelerator = artifact_source(db, artifact)
        return (
            Model(name, read_blob(self.store, artifact)),
            Model(name, read_blob(self.store, source)),
            accelerator,
        )


def is_artifact_id(file: PathLike) -> bool:
    return bool(re.fullmatch("[0-9a-fA-F]+", str(file))) and not Path(file).exists()


def read_or_refuse(path: PathLike) -> Model:
    file = read_file(Path(path))
    if file.error:
        raise UsageError(file.error)
    return file
