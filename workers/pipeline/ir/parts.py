"""The nodes of a Program: Parts, with Vela's arithmetic and none of its scheduling, and Barriers."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from workers.npu.commands import FeatureMap, Kernel, Kind, Span
from workers.npu.emit.ranges import bounds, runs_in_address_order
from workers.pipeline.ir.box import Box, Propagator, Reach
from workers.pipeline.ir.buffers import address_of

CONSTANT = -1  # in place of a tensor, for an operand that lies among the constants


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
class Part:
    """One kernel of the lowering. Its addresses count from the start of their tensors."""

    kernel: Kernel
    tensors: tuple[int, ...]  # for each of `views`
    table: Span | None  # among the constants
    number: int  # among the lowering's kernels
    source: int  # the operator of the source model, as a position in the placements
    scales_apart: bool = False  # other Parts have the same weights with other scales
    _cuts: dict[Box, Kernel] = field(default_factory=dict, init=False, repr=False)

    @property
    def streams(self) -> tuple[Span, ...]:
        """The weights, and the scales if they travel with them."""
        return self.kernel.weights + (() if self.scales_apart else self.kernel.scales)

    @cached_property
    def views(self) -> list[FeatureMap]:
        """The inputs in memory, then the output. A slot is a position in this list."""
        return [*self.kernel.inputs, self.kernel.ofm]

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
        unprecedented = kernel.runs_whole or not runs_in_address_order(kernel.ofm)
        if changes_scale or only_padding or splits_a_row or unprecedented:
            return self.rows
        return min(self.rows, 2 if window.upscale else 1)

    @property
    def can_stripe(self) -> bool:
        return self.quantum < self.rows

    def needs(self, slot: int, box: Box) -> Box:
        """The box of `views[slot]` that is read, or written, to compute that box of the output."""
        return self._propagators[slot].propagate(box)

    def cut(self, box: Box) -> Kernel:
        """The kernel that computes just that box of the output."""
        if box not in self._cuts:
            self._cuts[box] = self._cut(box)
        return self._cuts[box]

    def _cut(self, box: Box) -> Kernel:
        views = [_window(view, self.needs(slot, box)) for slot, view in enumerate(self.views)]
        rows, columns, _ = self._propagators[0]
        (top, bottom), (left, right) = rows.padding(box.rows), columns.padding(box.columns)
        window = replace(self.kernel.window, pad_top=top, pad_bottom=bottom, pad_left=left, pad_right=right)
        return replace(with_views(self.kernel, views), shape=box.shape, window=window)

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
        if kernel.kind is not Kind.ELEMENTWISE:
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


Node = Part | Barrier


def with_views(kernel: Kernel, views: list[FeatureMap]) -> Kernel:
    """The kernel over other inputs in memory and another output, in the order of `Part.views`."""
    return replace(kernel.with_inputs(views[:-1]), ofm=views[-1])


def _window(view: FeatureMap, box: Box) -> FeatureMap:
    base, shape = address_of(view, *(axis.start for axis in box)), box.shape
    return replace(view, bases=(base, 0, 0, 0), shape=shape, height0=shape.height, height1=shape.height)
