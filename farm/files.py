"""Writing the user's files."""

import os
import re
from contextlib import suppress
from pathlib import Path

from farm.spec.errors import FarmError


def write_atomically(path: Path, data: bytes) -> None:
    """A reader sees the old file or the whole new one, whenever this is interrupted."""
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
