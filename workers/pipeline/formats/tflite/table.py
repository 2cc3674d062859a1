"""Reads FlatBuffers tables. Unlike generated accessors, it checks every length, and it is quick."""

from struct import calcsize, unpack_from
from typing import Any


class Table:
    """One table, whose fields are numbered as in the schema. Reads out of bounds raise `struct.error`."""

    __slots__ = ("_buffer", "_fields", "position")

    def __init__(self, buffer: memoryview, reference: int) -> None:
        """Open the table that the offset stored at `reference` points to."""
        self._buffer = buffer
        self.position: int = reference + unpack_from("<I", buffer, reference)[0]
        vtable = (self.position - unpack_from("<i", buffer, self.position)[0]) % (1 << 32)
        count = max(unpack_from("<H", buffer, vtable)[0] // 2 - 2, 0)
        self._fields = unpack_from(f"<{count}H", buffer, vtable + 4)

    def scalar(self, field: int, code: str, default: int = 0) -> int:
        at = self._locate(field)
        return unpack_from("<" + code, self._buffer, at)[0] if at else default

    def numbers(self, field: int, code: str) -> tuple[Any, ...]:
        start, count = self._vector(field, code)
        return unpack_from(f"<{count}{code}", self._buffer, start) if count else ()

    def blob(self, field: int) -> memoryview:
        start, count = self._vector(field, "B")
        return self._buffer[start : start + count]

    def text(self, field: int) -> str | None:
        return str(self.blob(field), "utf-8", "replace") if self._locate(field) else None

    def table(self, field: int) -> "Table | None":
        at = self._locate(field)
        return Table(self._buffer, at) if at else None

    def tables(self, field: int) -> list["Table"]:
        start, count = self._vector(field, "I")
        return [Table(self._buffer, start + 4 * index) for index in range(count)]

    def length(self, field: int) -> int:
        return self._vector(field, "B")[1]

    def _locate(self, field: int) -> int:
        offset = self._fields[field] if field < len(self._fields) else 0
        return self.position + offset if offset else 0

    def _vector(self, field: int, code: str) -> tuple[int, int]:
        at = self._locate(field)
        if not at:
            return 0, 0
        at += unpack_from("<I", self._buffer, at)[0]
        count = unpack_from("<I", self._buffer, at)[0]
        unpack_from(f"{count * calcsize('<' + code)}x", self._buffer, at + 4)  # only checks the length
        return at + 4, count
