"""Tensors as the lowering lays them out, and where a box of a Part's operand lies in one."""

from typing import NamedTuple

from msgspec.structs import replace

from workers.npu.accelerators import Shape
from workers.npu.commands import BRICK, FeatureMap
from workers.npu.emit.ranges import bounds, channel_offset, runs_in_address_order
from workers.npu.rounding import Numbers, round_up
from workers.pipeline.ir.box import Box, Range

ALIGNMENT = 16


class Grid(NamedTuple):
    """The shape of an NHCWB16 tensor that every Part sees alike, so that it may roll or become NHWC."""

    height: int
    width: int
    depth: int
    element_size: int

    def pitch(self, bricked: bool = True) -> int:
        return self.width * self.element_size * (round_up(self.depth, BRICK) if bricked else self.depth)


class Buffer(NamedTuple):
    """A tensor's bytes. One without a grid has no shape that its users agree on: each byte is a row of it."""

    size: int
    grid: Grid | None = None
    may_wrap: bool = True  # in a ring of rows; not under a kernel that Arm never puts in a cascade

    @property
    def row_bytes(self) -> int:
        return self.grid.pitch() if self.grid else 1

    def locate(self, view: FeatureMap, box: Box) -> Box:
        """A box of a view of this tensor, in the tensor's own coordinates."""
        rows, columns, channels = box
        if self.grid:
            top, within = divmod(view.bases[0], view.stride_y)
            brick, left = divmod(within, view.stride_c)
            return Box(
                rows.shifted(top), columns.shifted(left // view.stride_x), channels.shifted(brick * BRICK)
            )
        if runs_in_address_order(view):
            start = address_of(view, rows.start, columns.start, channels.start)
            stop = address_of(view, rows.stop - 1, columns.stop - 1, channels.stop - 1) + view.element_size
        else:
            span = bounds(view)
            start, stop = 0 * rows.start + span.address, 0 * rows.stop + span.end
        return Box(Range(start, stop), Range(0, 1), Range(0, 1))

    def compacted(self, offset: Numbers) -> Numbers:
        """An offset of whole NHCWB16 rows, once they are NHWC."""
        assert self.grid
        return offset // self.grid.pitch() * self.grid.pitch(bricked=False)


def address_of(view: FeatureMap, row: Numbers, column: Numbers, channel: int) -> Numbers:
    return view.bases[0] + row * view.stride_y + column * view.stride_x + channel_offset(view, channel)


def untiled(view: FeatureMap, shape: Shape, address: int) -> FeatureMap:
    """A view with the same strides, all in one tile."""
    height, width, _ = shape
    return replace(view, bases=(address, 0, 0, 0), shape=shape, height0=height, height1=height, width0=width)
