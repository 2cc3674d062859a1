"""Reads FlatBuffers tables. Unlike generated accessors, it checks every length, and it is quick."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from struct import calcsize, unpack_from
from typing import Any, TypeVar

from farm.spec.errors import ModelError
from workers.pipeline.graph.errors import damaged

T = TypeVar("T")

_MOST_FIELDS = 64  # more than any schema has; a damaged table may claim 32,000
_NAME_BYTES = 256  # of text, which count as one item


class Table:
    """One table, whose fields are numbered as in the schema. Reads out of bounds raise `struct.error`."""

    __slots__ = ("_buffer", "_fields", "position", "vtable")

    def __init__(self, buffer: memoryview, reference: int) -> None:
        """Open the table that the offset stored at `reference` points to."""
        self._buffer = buffer
        self.position: int = reference + unpack_from("<I", buffer, reference)[0]
        self.vtable: int = (self.position - unpack_from("<i", buffer, self.position)[0]) % (1 << 32)
        count = min(max(unpack_from("<H", buffer, self.vtable)[0] // 2 - 2, 0), _MOST_FIELDS)
        self._fields = unpack_from(f"<{count}H", buffer, self.vtable + 4)

    @property
    def fields(self) -> list[int]:
        """Those that are present."""
        return [field for field, offset in enumerate(self._fields) if offset]

    def scalar(self, field: int, code: str, default: int = 0) -> int:
        at = self.locate(field)
        return unpack_from("<" + code, self._buffer, at)[0] if at else default

    def numbers(self, field: int, code: str) -> tuple[Any, ...]:
        start, count = self.vector(field, code)
        return unpack_from(f"<{count}{code}", self._buffer, start) if count else ()

    def blob(self, field: int) -> memoryview:
        start, count = self.vector(field, "B")
        return self._buffer[start : start + count]

    def text(self, field: int) -> str | None:
        return str(self.blob(field), "utf-8", "replace") if self.locate(field) else None

    def table(self, field: int) -> "Table | None":
        at = self.locate(field)
        return Table(self._buffer, at) if at else None

    def tables(self, field: int) -> list["Table"]:
        start, count = self.vector(field, "I")
        return [Table(self._buffer, start + 4 * index) for index in range(count)]

    def texts(self, field: int) -> list[memoryview]:
        """A vector of strings, not yet decoded."""
        start, count = self.vector(field, "I")
        places = (self._follow(start + 4 * index, "B") for index in range(count))
        return [self._buffer[at : at + size] for at, size in places]

    def length(self, field: int) -> int:
        return self.vector(field, "B")[1]

    def locate(self, field: int) -> int:
        """Where a field is stored, or 0."""
        offset = self._fields[field] if field < len(self._fields) else 0
        return self.position + offset if offset else 0

    def vector(self, field: int, code: str) -> tuple[int, int]:
        """Where its elements start, and how many there are."""
        at = self.locate(field)
        return self._follow(at, code) if at else (0, 0)

    def _follow(self, at: int, code: str) -> tuple[int, int]:
        at += unpack_from("<I", self._buffer, at)[0]
        count = unpack_from("<I", self._buffer, at)[0]
        unpack_from(f"{count * calcsize('<' + code)}x", self._buffer, at + 4)  # only checks the length
        return at + 4, count


class Allowance:
    """Bounds the work on one file, whose tables may all point to the same long vector."""

    def __init__(self, items: int) -> None:
        self._limit = self._left = items

    def spend(self, items: int) -> None:
        self._left -= items
        if self._left < 0:
            raise ModelError(
                f"The file lists more than {self._limit:,} operators, tensors and operands, which is the "
                "limit. Split it into smaller models."
            )

    def tables(self, table: Table, field: int) -> list[Table]:
        self.spend(table.length(field))
        return table.tables(field)

    def numbers(self, table: Table, field: int, code: str) -> tuple[Any, ...]:
        self.spend(table.length(field))
        return table.numbers(field, code)

    def text(self, data: memoryview) -> str:
        self.spend(len(data) // _NAME_BYTES)
        return str(data, "utf-8", "replace")


@contextmanager
def within_bounds(file: bytes) -> Iterator[None]:
    """Turns a read beyond the file into the error that its owner should see."""
    try:
        yield
    except (struct.error, TypeError, ValueError, OverflowError):
        raise damaged(f"it refers to data beyond its {len(file):,} bytes") from None


def item(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise damaged(f"it refers to {what} {index}, but has {len(items)}")
    return items[index]


def field_names(names: str) -> Any:
    """The fields of one table, given in the order of its schema."""
    return IntEnum("Field", names, start=0)
