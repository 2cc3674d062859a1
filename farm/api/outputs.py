"""Putting a batch's artifacts in a folder."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from farm.files import path_component, set_aside, write_atomically
from farm.spec.errors import DamagedBlobError, FarmError, UnavailableError
from farm.spec.jobs import Cause
from farm.spec.request import Result
from farm.store.blobs import read_blob
from farm.store.database import Store


def write_outputs(store: Store, results: Sequence[Result], folder: Path) -> list[Result]:
    """Write FOLDER/TARGET/MODEL_vela.tflite for each result, and return the results with their paths.

    Where different builds would share a file, even on a disk that ignores case, none of them gets it: each
    has the start of its id added to its name.
    """
    paths = [_path(folder, result) for result in results]
    contenders = defaultdict(set)
    for result, path in zip(results, paths, strict=True):
        contenders[str(path).casefold()].add(result.artifact)
    return [
        _deliver(store, result, path, contested=len(contenders[str(path).casefold()]) > 1)
        for result, path in zip(results, paths, strict=True)
    ]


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
        names = {name: getattr(result, name) for name in ("model", "target", "cached", "batch", "job")}
        return _set_aside(Result(**names, status="failed", error=str(error), cause=cause), path)
    return replace(result, path=str(path))


def _set_aside(result: Result, path: Path) -> Result:
    note = set_aside(path)
    return _noted(result, note) if note else result


def _noted(result: Result, note: str) -> Result:
    return replace(result, notes=(*result.notes, note))
