"""The addresses of a firmware image's functions and variables."""

import struct
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from farm.spec.errors import DeviceError
from workers.runners.emulator import THUMB

_SYMBOL = struct.Struct("<II8x")  # where its name starts, and its value


def read_symbols(image: Path) -> dict[str, int]:
    """The table is unpacked here, since pyelftools takes longer over it than a small model takes to run."""
    try:
        with image.open("rb") as file:
            elf = ELFFile(file)
            table, names = (elf.get_section_by_name(name) for name in (".symtab", ".strtab"))
            if table is None or names is None or elf.elfclass != 32:
                raise ELFError("it has no 32-bit symbols")
            entries, text = table.data(), names.data()
    except ELFError as error:
        raise DeviceError(f"{image} is no firmware image: {error}.") from None
    return {
        text[start : text.index(0, start)].decode(errors="replace"): value & ~THUMB
        for start, value in _SYMBOL.iter_unpack(entries)
    }
