"""Puts new data in a delegate's place, and leaves every other byte of the .pte file's content as it is."""

import struct

from farm.spec.errors import ModelError
from workers.pipeline.formats.pte.program import (
    EXTENDED_HEADER,
    PROGRAM,
    SEGMENT,
    DataPlace,
    segment_base,
)
from workers.pipeline.formats.table import Table

_SHIFT = 128  # what follows moves by a multiple of ExecuTorch's alignment of segments
_HEADER_LENGTH, _PROGRAM_SIZE, _SEGMENT_BASE, _SEGMENTS_SIZE = 12, 16, 24, 32  # places in the file

# For the tables that a field of the program leads to: which of their fields are references, and which not.
_CHILDREN: dict[int, tuple[set[int], set[int]]] = {
    PROGRAM.plans: (set(), set()),  # they are written first, so they lie last, and nothing moves within them
    PROGRAM.buffers: ({0}, set()),
    PROGRAM.inline_data: ({0}, set()),
    PROGRAM.segments: (set(), {0, 1}),
    PROGRAM.constant_segment: ({1}, {0}),
    PROGRAM.mutable_segments: ({1}, {0}),
    PROGRAM.named: ({0}, {1}),
}


def spliced(file: bytes, place: DataPlace, data: bytes) -> bytes:
    end = place.start + place.size
    is_last = place.in_segment and end == len(file)
    padded = data + bytes(0 if is_last else (place.size - len(data)) % _SHIFT)
    edit = _Edit(file, end, len(padded) - place.size)
    if place.in_segment:
        edit.move_segments(place, len(data))
    else:
        edit.move_references()
        edit.add(place.start - 4, "I", len(data) - place.size)
    return bytes(edit.file[: place.start] + padded + edit.file[end:])


class _Edit:
    """Everything from `cut` on moves by `shift`."""

    def __init__(self, file: bytes, cut: int, shift: int) -> None:
        self._original, self._cut, self._shift = file, cut, shift
        self._root = Table(memoryview(file), 0)
        self.file = bytearray(file)

    def add(self, at: int, code: str, amount: int) -> None:
        """To the original value, so that a table which two others share moves once."""
        struct.pack_into(f"<{code}", self.file, at, self._read(at, code) + amount)

    def move_segments(self, place: DataPlace, size: int) -> None:
        segments = self._root.tables(PROGRAM.segments)
        own = segments[place.holder]
        self.add(own.locate(SEGMENT.size), "Q", size - place.size)
        for segment in segments:
            if segment.scalar(SEGMENT.offset, "Q") > own.scalar(SEGMENT.offset, "Q"):
                self.add(segment.locate(SEGMENT.offset), "Q", self._shift)
        if self._read(_HEADER_LENGTH, "I") > EXTENDED_HEADER.size - 8:
            self.add(_SEGMENTS_SIZE, "Q", self._shift)

    def move_references(self) -> None:
        root = self._root
        self._move_table(root, set(_CHILDREN), {PROGRAM.version})
        for field, layout in _CHILDREN.items():
            if field == PROGRAM.constant_segment:
                children = list(filter(None, [root.table(field)]))
            else:
                children, (start, count) = root.tables(field), root.vector(field, "I")
                for index in range(count):
                    self._move_reference(start + 4 * index)
            for child in children:
                self._move_table(child, *layout)
        if (base := segment_base(self._original)) is not None:
            self.add(_PROGRAM_SIZE, "Q", self._shift)
            self.add(_SEGMENT_BASE, "Q", self._shift if base else 0)

    def _move_table(self, table: Table, references: set[int], scalars: set[int]) -> None:
        is_before = table.position < self._cut
        if is_before != (table.vtable < self._cut):
            self.add(table.position, "i", -self._shift if is_before else self._shift)
        if is_before and not set(table.fields) <= references | scalars:
            raise ModelError(
                "The .pte has a layout that is newer than ExecuTorch 1.7's, so its inline delegates cannot "
                "be replaced. Export it with extract_delegate_segments=True."
            )
        for field in references.intersection(table.fields):
            self._move_reference(table.locate(field))

    def _move_reference(self, at: int) -> None:
        if at < self._cut <= at + self._read(at, "I"):
            self.add(at, "I", self._shift)

    def _read(self, at: int, code: str) -> int:
        value: int = struct.unpack_from(f"<{code}", self._original, at)[0]
        return value
