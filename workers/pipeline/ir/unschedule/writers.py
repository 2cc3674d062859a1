"""For each byte of memory, the Fragment that was last written to it."""

from collections.abc import Iterator, Mapping
from math import prod

import numpy as np
from numpy.typing import NDArray

from workers.npu.commands import BRICK, Dma, DmaSide, FeatureMap, Span, Tile
from workers.pipeline.ir.lift_commands import CannotLiftError
from workers.pipeline.ir.unschedule.fragments import Fragment, Location

Cells = NDArray[np.int32]
_UNWRITTEN = 0
_MOST_BYTES = 256 << 20  # each takes four to trace


class Writers:
    """A cell holds a mark, which stands for a Fragment and for the offset in it that address 0 would have."""

    def __init__(self, sizes: Mapping[int, int]) -> None:
        if sum(sizes.values()) > _MOST_BYTES:
            raise CannotLiftError(f"it has more than {_MOST_BYTES >> 20} MiB of memory to trace")
        # A brick is marked whole, though its last lanes may lie past the end.
        self._regions = {region: np.zeros(size + 4 * BRICK, np.int32) for region, size in sizes.items()}
        self._marks: dict[int, Location] = {}

    def clear(self) -> None:
        for cells in self._regions.values():
            cells.fill(_UNWRITTEN)

    def write(self, cells: list[Cells], fragment: Fragment, origin: int) -> None:
        """The Fragment's offset 0 is at the address `origin`."""
        mark = len(self._marks) + 1
        self._marks[mark] = Location(fragment, -origin)
        for each in cells:
            each.fill(mark)

    def read(self, cells: list[Cells], origin: int, may_be_unwritten: bool = False) -> list[Location]:
        """Where the address `origin` lies in each of the Fragments that those cells hold."""
        marks = {mark for each in cells for mark in _distinct(each)}
        if _UNWRITTEN in marks and not may_be_unwritten:
            raise CannotLiftError("it reads memory that nothing has written")
        return [self._marks[mark].moved(origin) for mark in sorted(marks - {_UNWRITTEN})]

    def of_span(self, span: Span) -> list[Cells]:
        return [self._cells(span.region, span.address, (span.length,), (1,))]

    def of_dma(self, dma: Dma, side: DmaSide) -> list[Cells]:
        planes, runs = dma.counts
        runs = dma.index.maximum + 1 if dma.index and side.indexed else runs
        return [self._cells(side.region, side.address, (planes, runs, dma.length), (*side.strides, 1))]

    def of_tiles(self, view: FeatureMap, whole_bricks: bool = False) -> Iterator[tuple[list[Cells], int]]:
        """Each tile's cells, and the address that the view would start at if all of it lay like that tile."""
        for tile in view.tiles():
            origin = tile.address - tile.top * view.stride_y - tile.left * view.stride_x
            yield list(self._of_tile(view, tile, whole_bricks)), origin

    def _of_tile(self, view: FeatureMap, tile: Tile, whole_bricks: bool) -> Iterator[Cells]:
        depth, size = view.shape.depth, view.element_size
        bricks, rest = divmod(depth, BRICK) if view.bricked else (0, depth)
        if view.bricked and whole_bricks and rest:
            bricks, rest = bricks + 1, 0
        strides = view.stride_y, view.stride_x, view.stride_c, 1
        for first, count, channels in ((0, bricks, BRICK), (bricks, 1, rest)):
            if count and channels:
                counts = tile.height, tile.width, count, channels * size
                yield self._cells(view.region, tile.address + first * view.stride_c, counts, strides)

    def _cells(self, region: int, address: int, counts: tuple[int, ...], strides: tuple[int, ...]) -> Cells:
        try:
            cells = self._regions[region]
            size = cells.itemsize
            if prod(counts) > cells.size:
                raise CannotLiftError("one of its operands is larger than its memory")
            return np.ndarray(counts, cells.dtype, cells, address * size, [each * size for each in strides])
        except (KeyError, ValueError, TypeError):
            raise CannotLiftError("it reaches outside its memory") from None


def _distinct(cells: Cells) -> list[int]:
    marks = cells.ravel()
    changes = np.unique(marks[1:][marks[1:] != marks[:-1]])
    return [*marks[:1].tolist(), *changes.tolist()]
