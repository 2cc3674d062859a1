"""Reading and writing the user's files."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from farm.spec.errors import FarmError, UsageError

LARGEST_TEXT_FILE = 16 * 1024 * 1024

ExportFormat = Literal["tflite", "pte", "raw", "c", "source"]
FORMATS: tuple[ExportFormat, ...] = get_args(ExportFormat)


def read_text(path: Path) -> str:
    """The text of a UTF-8 file, with or without a byte order mark, and with any line ends."""
    try:
        if path.stat().st_size > LARGEST_TEXT_FILE:
            raise UsageError(f"{path} is larger than 16 MiB. Is it the right file?")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it again with the encoding UTF-8.") from None


def write_atomically(path: Path, data: bytes) -> None:
    """Write a file so that a reader sees the old one or the whole new one, even after an interruption."""
    partial = path.parent / f".{os.urandom(8).hex()}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(data)
        partial.replace(path)
    except OSError as error:
        raise FarmError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def path_component(name: str) -> str:
    """A name made safe to use as one step of a path."""
    return re.sub(r"[/\\:\x00-\x1f]|^\.*$", "_", name)


def set_aside(path: Path) -> str | None:
    """Keep an earlier file from passing for a build, and say so. It may be the only copy, so it stays."""
    stale = path.with_name(f"{path.name}.stale")
    try:
        if not path.is_file():
            return None
        path.replace(stale)
    except OSError as error:
        return f"{path} is out of date, and cannot be renamed: {error.strerror}."
    return f"The earlier build is now {stale}."


def as_cell(text: str) -> str:
    """Text for a CSV file. A spreadsheet would run a name such as =1+1."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
