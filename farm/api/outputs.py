"""Putting a batch's artifacts in a folder."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from farm.files import path_component, set_aside, write_atomically
from farm.spec.errors import DamagedBlobError, FarmError, UnavailableError, UsageError
from farm.spec.jobs import Cause
from farm.spec.request import Result
from farm.store.blobs import read_blob
from farm.store.database import Store

_OTHER_FORMATS = (".npz", ".c", ".cc", ".cpp", ".h")


def check_output(output: str | os.PathLike[str] | None, builds: int = 1) -> None:
    """Refuse an `output` that is neither a folder, nor a .tflite file that may take the one build."""
    if output is None or (path := Path(output)).is_dir():
        return
    if path.suffix.lower() in _OTHER_FORMATS:
        raise UsageError(f"A build is a .tflite file. Build it, then export it with: farm get ID -o {path}")
    if not _is_one_file(path):
        if path.exists():
            raise UsageError(f"{path} is a file. The output is a folder, or a .tflite file for one build.")
    elif builds > 1:
        raise UsageError(f"{path} can hold one build, and there are {builds}. Name a folder instead.")
    else:
        protect_source(path)


def protect_source(path: Path) -> None:
    """Refuse to put a build in the place of a model that has not been compiled."""
    data = path.read_bytes() if path.is_file() else b""
    if data[4:8] == b"TFL3" and b"ethos-u" not in data:
        raise UsageError(f"{path} is a source model, and would be overwritten. Choose another output.")


def write_outputs(
    store: Store, results: Sequence[Result], refusals: Mapping[str, str], output: Path
) -> list[Result]:
    """Write OUTPUT/TARGET/MODEL_vela.tflite for each result, and return the results with their paths.

    Where different builds would share a file, even on a disk that ignores case, none of them gets it: each
    has the start of its id added to its name. A result whose artifact is among `refusals` fails.
    """
    results = [
        _failed(result, refusals[result.artifact], "model") if result.artifact in refusals else result
        for result in results
    ]
    paths = [output if _is_one_file(output) else _path(output, result) for result in results]
    contenders = defaultdict(set)
    for result, path in zip(results, paths, strict=True):
        contenders[str(path).casefold()].add(result.artifact)
    return [
        _deliver(store, result, path, contested=len(contenders[str(path).casefold()]) > 1)
        for result, path in zip(results, paths, strict=True)
    ]


def _is_one_file(output: Path) -> bool:
    return output.suffix.lower() == ".tflite" and not output.is_dir()


def _path(folder: Path, result: Result) -> Path:
    return folder / path_component(result.target) / path_component(f"{result.model}_vela.tflite")


def _deliver(store: Store, result: Result, path: Path, contested: bool) -> Result:
    artifact = result.artifact
    if not artifact:
        return _set_aside(result, path)
    if contested:
        result = _set_aside(result, path)
        path = _path(path.parents[1], replace(result, model=f"{result.model}-{artifact[:8]}"))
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
