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
