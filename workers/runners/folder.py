"""A runner's side of the folder: what it reads, what it adds, and how it fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

import click
import msgspec

from farm.spec.device import (
    INPUT_FILE,
    MODEL_FILES,
    OUTPUT_FILE,
    REQUEST_FILE,
    RESULT_FILE,
    RunRequest,
    RunResult,
)
from farm.spec.errors import DeviceError, FarmError
from farm.spec.file_kinds import kind_of

folder_argument = click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))


class Assignment(NamedTuple):
    model: bytes
    inputs: list[bytes]
    request: RunRequest

    @property
    def is_pte(self) -> bool:
        return kind_of(self.model) == "pte"


class Inference(NamedTuple):
    outputs: list[bytes]
    result: RunResult


def read_assignment(folder: Path) -> Assignment:
    model = next((folder / name for name in MODEL_FILES if (folder / name).is_file()), None)
    if model is None:
        raise DeviceError(f"{folder} holds neither {' nor '.join(MODEL_FILES)}.")
    try:
        text = (folder / REQUEST_FILE).read_text("utf-8-sig", "replace")
        request = msgspec.json.decode(text, type=RunRequest)
    except msgspec.DecodeError as error:
        raise DeviceError(f"{REQUEST_FILE} is wrong: {error}.") from None
    inputs = takewhile(Path.is_file, (folder / INPUT_FILE.format(index) for index in count()))
    return Assignment(model.read_bytes(), [path.read_bytes() for path in inputs], request)


def write_inference(folder: Path, inference: Inference) -> None:
    for index, output in enumerate(inference.outputs):
        (folder / OUTPUT_FILE.format(index)).write_bytes(output)
    (folder / RESULT_FILE).write_bytes(msgspec.json.encode(inference.result))


@contextmanager
def plain_errors() -> Iterator[None]:
    """The farm shows the end of what a failed runner printed, so that must be the reason."""
    try:
        yield
    except (FarmError, OSError) as error:
        raise click.ClickException(str(error)) from None
