"""A lifted program: Parts over tensors, with Vela's arithmetic and none of its scheduling."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers.npu.accelerators import Accelerator
from workers.npu.commands import BRICK, FeatureMap, Kernel, Kind, Span, Upscale
from workers.npu.emit.ranges import bounds, channel_offset, runs_in_address_order
from workers.npu.rounding import Numbers, ceil_divide, round_up

Integers = NDArray[np.int64]
CONSTANT = -1  # in place of a tensor, for an operand that lies among the constants


class Grid(NamedTuple):
    """The shape of an NHCWB16 tensor that every Part sees alike, so that it may roll or become NHWC."""

    height: int
    width: int
    depth: int
    element_size: int

    def pitch(self, bricked: bool = True) -> int:
        return self.width * self.element_size * (round_up(self.depth, BRICK) if bricked else self.depth)


class Buffer(NamedTuple):
    """A tensor's storage, as the lowering lays it out."""

    size: int
    grid: Grid | None = None


class Use(NamedTuple):
    """A Part's access to bytes `start` to `end` of a tensor."""

    tensor: int
    writes: bool
    start: int
    end: int


class Rows(NamedTuple):
    """The stored input rows behind some output rows, and the padding around them."""

    start: Numbers
    stop: Numbers
    pad_top: Numbers
    pad_bottom: Numbers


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

    @property
    def streams(self) -> tuple[Span, ...]:
        """The weights, and the scales if they travel with them."""
        return self.kernel.weights + (() if self.scales_apart else self.kernel.scales)

    @cached_property
    def views(self) -> list[FeatureMap]:
        """The inputs in memory, then the output."""
        return [*self.kernel.inputs, self.kernel.ofm]

    @cached_property
    def uses(self) -> tuple[Use, ...]:
        spans = (bounds(view) for view in self.views)
        return tuple(
            Use(tensor, slot == len(self.tensors) - 1, span.address, span.end)
            for slot, (tensor, span) in enumerate(zip(self.tensors, spans, strict=True))
            if tensor != CONSTANT
        )

    @property
    def rows(self) -> int:
        return self.kernel.shape.height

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
        # Arm took transposed convolutions out of cascades because of faults.
        unprecedented = window.upscale is Upscale.ZEROS or not runs_in_address_order(kernel.ofm)
        if changes_scale or only_padding or splits_a_row or unprecedented:
            return self.rows
        return min(self.rows, 2 if window.upscale else 1)

    @property
    def can_stripe(self) -> bool:
        return self.quantum < self.rows

    def view_rows(self, slot: int, top: Numbers, bottom: Numbers) -> Rows:
        """The propagator: the rows of `views[slot]` that output rows `top` to `bottom` take."""
        view, window = self.views[slot], self.kernel.window
        if slot == len(self.views) - 1 or self.kernel.kind is Kind.ELEMENTWISE:
            broadcast = view.shape.height < self.rows
            return Rows(top * 0, top * 0 + 1, 0, 0) if broadcast else Rows(top, bottom, 0, 0)
        real = window.reach(self.rows, 1)[0] - window.pad_top - window.pad_bottom
        start = top * window.stride_y - window.pad_top
        stop = (bottom - 1) * window.stride_y + window.height - window.pad_top
        pad_top, pad_bottom = -start * (start < 0), (stop - real) * (stop > real)
        scale = 2 if window.upscale else 1
        return Rows((start + pad_top) // scale, ceil_divide(stop - pad_bottom, scale), pad_top, pad_bottom)

    @cached_property
    def quantum_bytes(self) -> list[tuple[Integers, Integers]]:
        """For each of `uses`, where the bytes start and end that each quantum of output rows takes."""
        top = np.arange(0, self.rows, self.quantum)
        bottom = np.minimum(top + self.quantum, self.rows)
        slots = (slot for slot, tensor in enumerate(self.tensors) if tensor != CONSTANT)
        ranges = []
        for slot, use in zip(slots, self.uses, strict=True):
            view, rows = self.views[slot], self.view_rows(slot, top, bottom)
            if runs_in_address_order(view):
                last_pixel = (view.shape.width - 1) * view.stride_x
                row_bytes = last_pixel + channel_offset(view, view.shape.depth - 1) + view.element_size
                ends = use.start + (rows.stop - 1) * view.stride_y + row_bytes
                ranges.append((use.start + rows.start * view.stride_y, ends))
            else:
                ranges.append((np.full_like(top, use.start), np.full_like(top, use.end)))
        return ranges


Node = Part | Barrier


class Alias(NamedTuple):
    """Where a tensor of the compiled file lies."""

    tensor: int
    offset: int


@dataclass(frozen=True, eq=False)
class Program:
    accelerator: Accelerator
    nodes: list[Node]  # in running order, from one Barrier to another
    tensors: list[Buffer]
    constants: bytes
    aliases: dict[int, Alias]  # by position among all of the file's tensors

    @cached_property
    def lifetimes(self) -> tuple[list[int], list[int]]:
        """For each tensor, the first node that uses it and the last. They cross if none does."""
        first, last = [len(self.nodes)] * len(self.tensors), [-1] * len(self.tensors)
        for position, node in enumerate(self.nodes):
            for use in node.uses:
                first[use.tensor], last[use.tensor] = min(first[use.tensor], position), position
        return first, last

    @cached_property
    def pinned(self) -> list[bool]:
        """Whether each tensor meets a Barrier, or outlives one, and so must lie in the arena."""
        barriers = np.cumsum([0] + [isinstance(node, Barrier) for node in self.nodes])
        return [
            bool(barriers[last + 1] > barriers[first]) for first, last in zip(*self.lifetimes, strict=True)
        ]

    def live_bytes(self, sizes: list[int]) -> Integers:
        """At each node, with every tensor held whole."""
        changes = np.zeros(len(self.nodes) + 1, np.int64)
        for size, first, last in zip(sizes, *self.lifetimes, strict=True):
            if first <= last:
                changes[first] += size
                changes[last + 1] -= size
        return changes.cumsum()[:-1]

    def parts(self) -> list[Part]:
        return [node for node in self.nodes if isinstance(node, Part)]
