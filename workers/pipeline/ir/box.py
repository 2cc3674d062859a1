"""Boxes of a feature map, and the propagator that leads from a box of an output to the box of an input.

A 3x3 convolution with stride 2, over 9x9x4 with one row and column of padding on each side, has

    Propagator(rows=Reach(2, 3, 1, 9), columns=Reach(2, 3, 1, 9), channels=Reach.everything(4))

Its output rows 0:2 read input rows 0:4 under one row of padding, and its rows 2:4 read rows 3:8. Whichever
channels of the output are asked for, all four of the input are read.

The bounds of a Range may be arrays. One Box then stands for all the stripes of a Part.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers.npu.accelerators import Shape
from workers.npu.rounding import Numbers, ceil_divide

Integers = NDArray[np.int64]


class Range(NamedTuple):
    start: Numbers
    stop: Numbers

    @property
    def size(self) -> Numbers:
        return self.stop - self.start

    def shifted(self, distance: int) -> "Range":
        return Range(self.start + distance, self.stop + distance)


class Box(NamedTuple):
    rows: Range
    columns: Range
    channels: Range

    @staticmethod
    def whole(shape: Shape) -> "Box":
        return Box(*(Range(0, size) for size in shape))

    @property
    def shape(self) -> Shape:
        return Shape(self.rows.size, self.columns.size, self.channels.size)

    def with_rows(self, start: Numbers, stop: Numbers) -> "Box":
        return Box(Range(start, stop), self.columns, self.channels)


class Reach(NamedTuple):
    """Along one axis, output position i reads `extent` positions of the input from i * stride - pad on."""

    stride: int
    extent: int
    pad: int
    size: int  # of the input, once it is upscaled; what lies outside it is padding
    upscale: int = 1

    @staticmethod
    def one_to_one(size: int) -> "Reach":
        return Reach(1, 1, 0, size)

    @staticmethod
    def everything(size: int) -> "Reach":
        """For an axis that is summed over, or broadcast."""
        return Reach(0, size, 0, size)

    def stored(self, outputs: Range) -> Range:
        """The positions in memory that those outputs read."""
        (start, stop), (before, after) = self._window(outputs), self.padding(outputs)
        return Range((start + before) // self.upscale, ceil_divide(stop - after, self.upscale))

    def padding(self, outputs: Range) -> tuple[Numbers, Numbers]:
        """How far those outputs read before the input's start, and past its end."""
        start, stop = self._window(outputs)
        return -start * (start < 0), (stop - self.size) * (stop > self.size)

    def _window(self, outputs: Range) -> tuple[Numbers, Numbers]:
        first, last = outputs.start * self.stride, (outputs.stop - 1) * self.stride
        return first - self.pad, last + self.extent - self.pad


class Propagator(NamedTuple):
    rows: Reach
    columns: Reach
    channels: Reach

    def propagate(self, box: Box) -> Box:
        return Box(*map(Reach.stored, self, box))
