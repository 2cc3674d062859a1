"""Putting a batch's artifacts in a folder."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from farm.files import path_component, set_aside, write_atomically
from farm.records import Result
from farm.spec.errors import DamagedBlobError, FarmError, UnavailableError, UsageError
from farm.spec.file_kinds import SUFFIXES, FileKind, kind_of, kind_of_build, seems_compiled
from farm.spec.jobs import Cause, sha256
from farm.store.blobs import file_kinds, read_blob
from farm.store.database import Store
from farm.store.results import batch_models
from farm.submission import Request

_C_SUFFIXES = (".c", ".cc", ".cpp", ".h")
_BUILD_SUFFIXES = (".tflite", ".pte", ".npz")
_VELA = "_vela"


class BuildName(NamedTuple):
    """The name of a model's build, in two parts, between which an id can go."""

    stem: str
    kind: FileKind

    @classmethod
    def of(cls, model: str, source: FileKind | None, read_source: Callable[[], bytes]) -> "BuildName":
        """A file that Vela has named keeps its name."""
        kind = kind_of_build(source)
        keeps_name = kind != "pte" and model.endswith(_VELA) and seems_compiled(read_source())
        return cls(model.removesuffix(_VELA) if keeps_name else model, kind)

    def file(self, mark: str = "") -> str:
        return path_component(self.stem + mark + ("" if self.kind == "pte" else _VELA) + SUFFIXES[self.kind])

    def path(self, folder: Path, target: str, mark: str = "") -> Path:
        return folder / path_component(target) / self.file(mark)


def stored_name(store: Store, model: str, blob: str | None, source: FileKind | None) -> BuildName:
    def read_source() -> bytes:
        with suppress(DamagedBlobError):
            return read_blob(store, blob) if blob else b""
        return b""

    return BuildName.of(model, source, read_source)


def check_output(output: str | os.PathLike[str] | None, builds: int = 1) -> None:
    """Refuse an `output` that is neither a folder, nor a file that may take the one build."""
    if output is None or (path := Path(output)).is_dir():
        return
    if path.suffix.lower() in _C_SUFFIXES:
        raise UsageError(f"A build is a model file. Build it, then export it with: farm get ID -o {path}")
    if not _is_one_file(path):
        if path.exists():
            raise UsageError(f"{path} is a file. The output is a folder, or a .tflite file for one build.")
    elif builds > 1:
        raise UsageError(f"{path} can hold one build, and there are {builds}. Name a folder instead.")
    else:
        protect_source(path)


def check_destinations(output: str | os.PathLike[str] | None, requests: Sequence[Request]) -> None:
    """Refuse, before any work, a build that would replace a model given with it, or not suit its file."""
    if output is None:
        return
    inputs = {os.path.realpath(each.model.path) for each in requests if each.model.path}
    for request in requests:
        model = request.model
        name = BuildName.of(model.name, kind_of(model.data), partial(bytes, model.data))
        path = _destination(Path(output), name, request.target_name, known=kind_of(model.data) is not None)
        if os.path.realpath(path) in inputs:
            raise UsageError(f"{path} is an input, and would be overwritten. Choose another output.")


def protect_source(path: Path, original: str | None = None) -> None:
    """Refuse to put a build in the place of a model that has not been compiled, or of the blob `original`."""
    data = path.read_bytes() if path.is_file() else b""
    if (kind_of(data) and not seems_compiled(data)) or sha256(data) == original:
        raise UsageError(f"{path} is a source model, and would be overwritten. Choose another output.")


def write_outputs(
    store: Store, results: Sequence[Result], refusals: Mapping[str, str], output: Path
) -> list[Result]:
    """Write each of a batch's results under OUTPUT/TARGET/, and return the results with their paths.

    Where different builds would share a file, even on a disk that ignores case, none of them gets it: each
    has the start of its id added to its name. A result whose artifact is among `refusals` fails.
    """
    with store.read() as db:
        models = batch_models(db, results[0].batch)
        kinds = file_kinds(db, {blob for blob in models if blob})
    results = [
        _failed(result, why, "model") if (why := refusals.get(result.artifact or "")) else result
        for result in results
    ]
    names = [
        stored_name(store, result.model, blob, kinds.get(blob or ""))
        for result, blob in zip(results, models, strict=True)
    ]
    paths = [
        _destination(output, name, result.target, known=bool(result.artifact))
        for result, name in zip(results, names, strict=True)
    ]
    contenders = defaultdict(set)
    for result, path in zip(results, paths, strict=True):
        contenders[str(path).casefold()].add(result.artifact)
    return [
        _deliver(store, result, name, path, contested=len(contenders[str(path).casefold()]) > 1)
        for result, name, path in zip(results, names, paths, strict=True)
    ]


def _is_one_file(output: Path) -> bool:
    return output.suffix.lower() in _BUILD_SUFFIXES and not output.is_dir()


def _destination(output: Path, name: BuildName, target: str, known: bool) -> Path:
    """The kind of build is not `known` for a file that is no model."""
    if not _is_one_file(output):
        return name.path(output, target)
    if known and output.suffix.lower() != SUFFIXES[name.kind]:
        export = f" Build it, then export it with: farm get ID -o {output}" if name.kind == "tflite" else ""
        is_raw = output.suffix.lower() == SUFFIXES["raw"]
        raise UsageError(f"A build is a {SUFFIXES[name.kind]} file for this model.{export * is_raw}")
    return output


def _deliver(store: Store, result: Result, name: BuildName, path: Path, contested: bool) -> Result:
    artifact = result.artifact
    if not artifact:
        return _set_aside(result, path)
    if contested:
        result = _set_aside(result, path)
        path = name.path(path.parents[1], result.target, f"-{artifact[:8]}")
        result = _noted(result, f"Another model has this name, so this one's file is {path.name}.")
    try:
        write_atomically(path, read_blob(store, artifact))
    except UnavailableError:
        raise
    except FarmError as error:
        cause: Cause | None = "damaged" if isinstance(error, DamagedBlobError) else None
        return _set_aside(_failed(result, str(error), cause), path)
    return replace(result, path=str(path))


def _failed(result: Result, error: str, cause: Cause | None) -> Result:
    names = {name: getattr(result, name) for name in ("model", "target", "cached", "batch", "job")}
    return Result(**names, status="failed", error=error, cause=cause)


def _set_aside(result: Result, path: Path) -> Result:
    note = set_aside(path)
    return _noted(result, note) if note else result


def _noted(result: Result, note: str) -> Result:
    return replace(result, notes=(*result.notes, note))
