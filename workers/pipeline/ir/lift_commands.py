"""The commands of an unscheduled stream to nodes, and the addresses in them to tensors."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec.structs import replace

from workers.npu.accelerators import Accelerator
from workers.npu.commands import (
    ARENA,
    BRICK,
    CONSTANTS,
    INTERNAL,
    Command,
    Dma,
    FeatureMap,
    Kernel,
    Span,
    Storage,
)
from workers.npu.emit.ranges import bounds, ranges_of
from workers.npu.rounding import round_up
from workers.pipeline.ir.buffers import ALIGNMENT, Buffer, Grid
from workers.pipeline.ir.parts import (
    CONSTANT,
    Copy,
    Part,
    dma_operands,
    views_of,
    with_dma_operands,
    with_views,
)
from workers.pipeline.ir.program import Alias

Origins = Mapping[int, int]  # by region, where a stream's address 0 lies in the Program's constants or arena


class CannotLiftError(Exception):
    """The lowering holds something that we do not reschedule. The message completes "because ..."."""


class TensorMap:
    """The tensors of a lowering's arena, and what has been learnt of how they are used."""

    def __init__(self, extents: Sequence[tuple[int, int]]) -> None:
        self._extents = _merged(extents)
        self._starts = [start for start, _ in self._extents]
        self._merged_into: dict[int, int] = {}
        self.views: list[set[FeatureMap]] = [set() for _ in self._extents]
        self.copied: set[int] = set()  # by a DMA, which counts on their layout
        self.unwrapped: set[int] = set()

    def locate(self, address: int, length: int) -> Alias:
        index = bisect_right(self._starts, address) - 1
        if index < 0 or address + length > self._extents[index][1]:
            raise CannotLiftError("an operation of Vela's reaches outside its tensors")
        return Alias(self._merged_into.get(index, index), address - self._starts[index])

    def merge(self, address: int, into: int) -> None:
        """Make one tensor of the two that start at those addresses, if the first fits in the second."""
        source, target = self.locate(address, 1), self.locate(into, 1)
        unmerged = self._starts[source.tensor] == address
        if unmerged and not target.offset and self._size(source.tensor) <= self._size(target.tensor):
            self._merged_into[source.tensor] = target.tensor

    def buffers(self, fixed: Collection[int]) -> list[Buffer]:
        """Those that are `fixed` keep their layout."""
        return [
            Buffer(
                self._size(tensor),
                None if tensor in fixed or tensor in self.copied else _grid(views, end - start),
                may_wrap=tensor not in self.unwrapped,
            )
            for tensor, ((start, end), views) in enumerate(zip(self._extents, self.views, strict=True))
        ]

    def _size(self, tensor: int) -> int:
        start, end = self._extents[tensor]
        return int(round_up(end - start, ALIGNMENT))


class CommandLifter:
    """Takes the streams of one Image in order, and numbers their kernels. `sources` has one for each."""

    def __init__(self, tensors: TensorMap, accelerator: Accelerator, sources: Sequence[int]) -> None:
        self._tensors, self._accelerator, self._sources = tensors, accelerator, sources
        self._kernel_count = 0

    def nodes(self, commands: Sequence[Command], origins: Origins) -> Iterator[Part | Copy]:
        tables: dict[int, Span] = {}  # the source of what was last loaded at each internal address
        for command in commands:
            if isinstance(command, Kernel):
                table = tables[command.table.address] if command.table else None
                yield self._part(command, origins, table, self._sources[self._kernel_count])
            elif isinstance(command, Dma):
                if command.destination.region != INTERNAL:
                    yield self._copy(command, origins)
                elif command.source.region == CONSTANTS:
                    address = origins[CONSTANTS] + command.source.address
                    tables[command.destination.address] = Span(CONSTANTS, address, command.length)
                else:
                    raise CannotLiftError("it computes its own lookup table")

    def _part(self, kernel: Kernel, origins: Origins, table: Span | None, source: int) -> Part:
        if any(span.region != CONSTANTS for span in kernel.weights + kernel.scales):
            raise CannotLiftError("it computes its own weights")
        if kernel.ofm.storage is Storage.CHAINED:
            raise CannotLiftError("it already chains its kernels")
        tensors, views = zip(*(self._relative(view, origins) for view in views_of([kernel])), strict=True)
        if kernel.is_rigid:
            self._tensors.unwrapped.update(tensors)
        weights, scales = (
            tuple(span._replace(address=origins[CONSTANTS] + span.address) for span in spans)
            for spans in (kernel.weights, kernel.scales)
        )
        kernel = replace(kernel, weights=weights, scales=scales)
        self._kernel_count += 1
        return Part(with_views([kernel], list(views))[0], tensors, table, self._kernel_count - 1, source)

    def _copy(self, dma: Dma, origins: Origins) -> Copy:
        reads, writes = ranges_of(dma, self._accelerator)
        spans = reads + writes
        if [span[:2] for span in spans] != dma_operands(dma):
            raise CannotLiftError("it copies a tensor backwards")
        places = [self._place(span, origins) for span in spans]
        self._tensors.copied.update(place.tensor for place in places)
        operands = [(span.region, place.offset) for span, place in zip(spans, places, strict=True)]
        tensors, lengths = tuple(place.tensor for place in places), tuple(span.length for span in spans)
        return Copy(with_dma_operands(dma, operands), tensors, lengths)

    def _relative(self, view: FeatureMap, origins: Origins) -> tuple[int, FeatureMap]:
        if view.storage is not Storage.MEMORY:
            return CONSTANT, view
        if len(view.tiles()) > 1:
            raise CannotLiftError("it already splits a tensor")
        span = bounds(view)
        tensor, offset = self._place(span, origins)
        view = replace(view, bases=(view.bases[0] - span.address + offset, 0, 0, 0))
        if tensor != CONSTANT:
            self._tensors.views[tensor].add(view)
        return tensor, view

    def _place(self, span: Span, origins: Origins) -> Alias:
        if span.region == CONSTANTS:
            return Alias(CONSTANT, origins[CONSTANTS] + span.address)
        if span.region != ARENA:
            raise CannotLiftError("it already stages a tensor")
        return self._tensors.locate(origins[ARENA] + span.address, span.length)


def _merged(ranges: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(ranges):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def _grid(views: set[FeatureMap], size: int) -> Grid | None:
    layouts = {
        (view.bricked, view.element_size, view.stride_y, view.stride_c, view.stride_x) for view in views
    }
    if len(layouts) != 1:
        return None
    ((bricked, element_size, pitch, brick_pitch, pixel),) = layouts
    if not bricked or pixel != BRICK * element_size or pitch % brick_pitch or size % pitch:
        return None
    width, depth = brick_pitch // pixel, 0
    for view in views:
        brick, column_offset = divmod(view.bases[0] % pitch, brick_pitch)
        if column_offset % pixel or column_offset // pixel + view.shape.width > width:
            return None
        depth = max(depth, brick * BRICK + view.shape.depth)
    grid = Grid(size // pitch, width, depth, element_size)
    return grid if grid.pitch() == pitch else None
