"""The nodes of a Program: Parts, with Vela's arithmetic and none of its scheduling; Copies; Barriers."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from workers.npu.commands import AccumulatorSource, Dma, FeatureMap, Kernel, Kind, Span, Storage
from workers.npu.emit.ranges import bounds, runs_in_address_order
from workers.pipeline.ir.box import Box, Propagator, Reach
from workers.pipeline.ir.buffers import address_of

CONSTANT = -1  # in place of a tensor, for an operand among the constants or an output that is not stored


class Use(NamedTuple):
    """A node's access to bytes `start` to `end` of a tensor."""

    tensor: int
    writes: bool
    start: int
    end: int


@dataclass(frozen=True, eq=False)
class Barrier:
    """A CPU operator, or the edge of a stream. It takes its tensors whole, and nothing moves past it."""

    uses: tuple[Use, ...]
    starts_stream: bool = False


@dataclass(frozen=True, eq=False)
class Copy:
    """A DMA between tensors, such as a GATHER. Its addresses count from their starts, and it runs whole."""

    dma: Dma
    tensors: tuple[int, ...]  # the source, any indices, and the destination
    lengths: tuple[int, ...]  # of what it touches in each

    @cached_property
    def uses(self) -> tuple[Use, ...]:
        operands = enumerate(zip(self.tensors, dma_operands(self.dma), self.lengths, strict=True))
        return tuple(
            Use(tensor, slot == len(self.tensors) - 1, address, address + length)
            for slot, (tensor, (_, address), length) in operands
            if tensor != CONSTANT
        )


class Follower(NamedTuple):
    """An elementwise kernel that is chained to a Part's own."""

    kernel: Kernel
    number: int
    source: int


@dataclass(frozen=True, eq=False)
class Part:
    """One kernel of the lowering, or a chain of them. Its addresses count from the start of their tensors."""

    kernel: Kernel
    tensors: tuple[int, ...]  # for each of `views`
    table: Span | None  # among the constants
    number: int  # among the lowering's kernels
    source: int  # the operator of the source model, as a position in the placements
    scales_apart: bool = False  # other Parts have the same weights with other scales
    followers: tuple[Follower, ...] = ()
    grain: int = 1  # the rows that count as one in a stripe's height, where each row is only a pixel
    gathers: int = 0  # how many Parts just before it make up, in instalments, the sum that it scales
    _cuts: dict[Box, list[Kernel]] = field(default_factory=dict, init=False, repr=False)

    @property
    def streams(self) -> tuple[Span, ...]:
        """The weights, and the scales if they travel with them."""
        return self.kernel.weights + (() if self.scales_apart else self.kernel.scales)

    @cached_property
    def kernels(self) -> list[Kernel]:
        return [self.kernel, *(each.kernel for each in self.followers)]

    @cached_property
    def views(self) -> list[FeatureMap]:
        """The inputs in memory, then the output. A slot is a position in this list."""
        return views_of(self.kernels)

    @cached_property
    def slots(self) -> list[int]:
        """The slot of each of `uses`."""
        return [slot for slot, tensor in enumerate(self.tensors) if tensor != CONSTANT]

    @cached_property
    def uses(self) -> tuple[Use, ...]:
        spans = {slot: bounds(self.views[slot]) for slot in self.slots}
        return tuple(
            Use(self.tensors[slot], slot == len(self.tensors) - 1, span.address, span.end)
            for slot, span in spans.items()
        )

    @cached_property
    def box(self) -> Box:
        """The whole of the output."""
        return Box.whole(self.kernel.shape)

    @property
    def rows(self) -> int:
        return self.kernel.shape.height

    @property
    def depth(self) -> int:
        return self.kernel.shape.depth

    @cached_property
    def quantum(self) -> int:
        """Stripes start at multiples of this many output rows. All of them, if the Part must stay whole."""
        kernel, window = self.kernel, self.kernel.window
        # An average over a stripe that is left with no padding would need another scale.
        changes_scale = (
            kernel.mode == "AVERAGE" and window.padded and not (window.pad_left or window.pad_right)
        )
        only_padding = max(window.pad_top, window.pad_bottom) >= window.height
        splits_a_row = window.upscale and (window.pad_top % 2 or window.stride_y > 1)
        unprecedented = kernel.runs_whole or self.followers or not runs_in_address_order(kernel.ofm)
        if changes_scale or only_padding or splits_a_row or unprecedented:
            return self.rows
        return min(self.rows, 2 if window.upscale else self.grain)

    @property
    def can_stripe(self) -> bool:
        return self.quantum < self.rows

    @property
    def shares_accumulators(self) -> bool:
        """Whether it leaves its sums to the next kernel or takes the last one's, so none may come between."""
        keeps = self.kernel.arithmetic.accumulator_source is AccumulatorSource.KEEP
        return keeps or self.kernel.ofm.storage is Storage.NONE

    def needs(self, slot: int, box: Box) -> Box:
        """The box of `views[slot]` that is read, or written, to compute that box of the output."""
        return self._propagators[slot].propagate(box)

    def cut(self, box: Box) -> list[Kernel]:
        """The kernels that compute just that box of the output."""
        if box not in self._cuts:
            self._cuts[box] = self._cut(box)
        return self._cuts[box]

    def _cut(self, box: Box) -> list[Kernel]:
        views = [_window(view, self.needs(slot, box)) for slot, view in enumerate(self.views)]
        rows, columns, _ = self._propagators[0]
        (top, bottom), (left, right) = rows.padding(box.rows), columns.padding(box.columns)
        window = replace(self.kernel.window, pad_top=top, pad_bottom=bottom, pad_left=left, pad_right=right)
        first, *others = (replace(kernel, shape=box.shape) for kernel in with_views(self.kernels, views))
        return [replace(first, window=window), *others]

    @cached_property
    def _propagators(self) -> list[Propagator]:
        kernel, window = self.kernel, self.kernel.window
        propagators = [
            Propagator(
                *(
                    Reach.one_to_one(size) if size == outputs else Reach.everything(size)
                    for size, outputs in zip(view.shape, kernel.shape, strict=True)
                )
            )
            for view in self.views
        ]
        if kernel.kind not in (Kind.ELEMENTWISE, Kind.RESIZE) and kernel.ifm.storage is Storage.MEMORY:
            height, width = window.reach(*kernel.shape[:2])
            height, width = (
                height - window.pad_top - window.pad_bottom,
                width - window.pad_left - window.pad_right,
            )
            upscale = 2 if window.upscale else 1
            sums_channels = kernel.kind is Kind.CONV or kernel.mode == "REDUCE_SUM"
            propagators[0] = Propagator(
                Reach(window.stride_y, window.height, window.pad_top, height, upscale),
                Reach(window.stride_x, window.width, window.pad_left, width, upscale),
                Reach.everything(kernel.ifm.shape.depth) if sums_channels else propagators[0].channels,
            )
        return propagators


Node = Part | Copy | Barrier


def views_of(kernels: list[Kernel]) -> list[FeatureMap]:
    """The inputs that a kernel or a chain reads from memory, then its output."""
    return [*(view for kernel in kernels for view in kernel.inputs), kernels[-1].ofm]


def with_views(kernels: list[Kernel], views: list[FeatureMap]) -> list[Kernel]:
    """A kernel or a chain over other feature maps, which are in the order of `views_of`."""
    pending = iter(views)
    *others, last = (kernel.with_inputs(islice(pending, len(kernel.inputs))) for kernel in kernels)
    return [*others, replace(last, ofm=next(pending))]


def dma_operands(dma: Dma) -> list[tuple[int, int]]:
    """The region and address of a DMA's source, of any indices, and of its destination."""
    return [(each.region, each.address) for each in (dma.source, dma.index, dma.destination) if each]


def with_dma_operands(dma: Dma, operands: list[tuple[int, int]]) -> Dma:
    source, *indices, destination = ({"region": region, "address": address} for region, address in operands)
    return replace(
        dma,
        source=replace(dma.source, **source),
        destination=replace(dma.destination, **destination),
        index=dma.index and replace(dma.index, **indices[0]),
    )


def _window(view: FeatureMap, box: Box) -> FeatureMap:
    base, shape = address_of(view, *(axis.start for axis in box)), box.shape
    return replace(view, bases=(base, 0, 0, 0), shape=shape, height0=shape.height, height1=shape.height)
