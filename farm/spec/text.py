"""Reading the small text files that users write."""

from pathlib import Path

from farm.spec.errors import UsageError

LARGEST_TEXT_FILE = 16 * 1024 * 1024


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
