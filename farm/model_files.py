"""Finding the user's models, and reading them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from farm.spec.errors import UsageError
from farm.spec.partition import MAX_MODEL_BYTES
from farm.spec.request import Model

BUILDABLE = (".tflite", ".tosa")
TUNABLE = (*BUILDABLE, ".pte", "_vela.npz")  # any other .npz is more likely to hold samples

_LONGEST_NAME = 255  # no file has a longer one, and PostgreSQL bounds what it will index


def read_file(path: Path) -> Model:
    """A file's name and bytes, or why it cannot be read."""
    name = model_name(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_MODEL_BYTES + 1)
    except OSError as error:
        return Model(name, b"", f"Cannot read {_text(path)}: {error.strerror}.")
    if len(data) > MAX_MODEL_BYTES:
        return Model(name, b"", f"{_text(path)} is over the limit of {MAX_MODEL_BYTES >> 20} MiB.")
    return Model(name, data, path=str(path))


def read_models(paths: Iterable[Path], endings: Sequence[str] = TUNABLE) -> list[Model]:
    """The models at these paths, each once. A folder means its files with those endings."""
    files = {file.absolute(): file for path in paths for file in model_files(path, endings)}
    return [read_file(file) for file in files.values()]


def model_name(path: Path) -> str:
    return _text(path.stem if _ends_in(path, TUNABLE) else path.name)[:_LONGEST_NAME]


def model_files(path: Path, endings: Sequence[str] = TUNABLE) -> list[Path]:
    """A folder's files with those endings, or else the path itself."""
    try:
        # macOS leaves a hidden ._NAME beside each file that it copies to a share.
        files = sorted(
            file for file in path.iterdir() if _ends_in(file, endings) and not file.name.startswith("._")
        )
    except OSError:  # a file, or something that reading will explain
        return [path]
    if not files:
        raise UsageError(f"There is no {' or '.join(endings)} file in {path}.")
    return files


def _text(name: object) -> str:
    """A file's name as valid Unicode, which JSON needs and file systems do not."""
    return str(name).encode(errors="replace").decode()


def _ends_in(path: Path, endings: Sequence[str]) -> bool:
    return bool(path.suffix) and path.name.lower().endswith(tuple(endings))
