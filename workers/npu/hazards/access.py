"""The bytes that an operation touches, exactly."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from workers.npu.accelerators import Shape
from workers.npu.commands import BRICK, INDEX_SIZE, Dma, DmaSide, FeatureMap, Span

Bytes = NDArray[np.uint8]
Axis = tuple[int, int]  # a count, and a stride in bytes


class Access(NamedTuple):
    """A lattice of bytes. It lies between `start` and `end`, and has no gaps if it has only one axis."""

    region: int
    start: int
    end: int
    counts: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def is_dense(self) -> bool:
        return len(self.counts) == 1

    def view(self, memory: Bytes, origin: int = 0) -> Bytes:
        """These bytes of `memory`, which starts at address `origin`."""
        return np.ndarray(self.counts, np.uint8, memory.data, self.start - origin, self.strides)


class Patch(NamedTuple):
    """Part of a feature map. It may reach beyond the edges."""

    top: int
    left: int
    front: int
    shape: Shape


def overlap(first: Iterable[Access], second: Iterable[Access]) -> bool:
    """Whether the two share a byte. `second` is iterated repeatedly."""
    for a in first:
        for b in second:
            if a.start < b.end and b.start < a.end and a.region == b.region and _share_bytes(a, b):
                return True
    return False


def _share_bytes(a: Access, b: Access) -> bool:
    if a.start == b.start or (a.is_dense and b.is_dense):
        return True
    origin = min(a.start, b.start)
    canvas = np.zeros(max(a.end, b.end) - origin, np.uint8)
    a.view(canvas, origin).fill(1)
    return bool(b.view(canvas, origin).any())


def span_access(span: Span) -> Access:
    return Access(span.region, span.address, span.end, (span.length,), (1,))


@lru_cache(maxsize=64)  # several rules ask about each operand, one after another
def map_accesses(feature_map: FeatureMap) -> tuple[Access, ...]:
    """The bytes of a whole feature map."""
    view = feature_map
    if view.shape.height > view.height0 or view.shape.width > view.width0:
        return tuple(patch_accesses(view, Patch(0, 0, 0, view.shape)))
    region, base = view.region, view.bases[0]
    return tuple(
        Access(region, base + start, base + end, counts, strides)
        for _, start, end, counts, strides in _from_zero(replace(view, bases=(0, 0, 0, 0)))
    )


@lru_cache(maxsize=4096)  # a stream repeats a few shapes at many addresses
def _from_zero(feature_map: FeatureMap) -> list[Access]:
    return patch_accesses(feature_map, Patch(0, 0, 0, feature_map.shape))


def patch_accesses(feature_map: FeatureMap, box: Patch) -> list[Access]:
    """The bytes of the part of a feature map that is inside `box`."""
    top, left, front, (height, width, depth) = box
    channels = list(_channel_runs(feature_map, front, min(front + depth, feature_map.shape.depth)))
    stride_y, stride_x = feature_map.stride_y, feature_map.stride_x
    accesses = []
    for tile in feature_map.tiles():
        y, x = max(top - tile.top, 0), max(left - tile.left, 0)
        rows = min(top + height - tile.top, tile.height) - y
        columns = min(left + width - tile.left, tile.width) - x
        if rows > 0 and columns > 0:
            corner = tile.address + y * stride_y + x * stride_x
            for offset, bricks, run in channels:
                axes = (rows, stride_y), (columns, stride_x), (bricks, feature_map.stride_c)
                accesses.append(_access(feature_map.region, corner + offset, run, axes))
    return accesses


def _channel_runs(feature_map: FeatureMap, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The offset, number of bricks and bytes in each brick, for a range of channels."""
    size = feature_map.element_size
    if not feature_map.bricked and start < end:
        yield start * size, 1, (end - start) * size
        return
    while start < end:
        brick, first = divmod(start, BRICK)
        channels = min(BRICK - first, end - start)
        bricks = (end - start) // BRICK if channels == BRICK else 1
        yield brick * feature_map.stride_c + first * size, bricks, channels * size
        start += bricks * channels


def dma_access(dma: Dma, side: DmaSide) -> Access:
    """An indexed side counts as every run that an index could select."""
    planes, runs = dma.counts
    if side.indexed and dma.index:
        runs = dma.index.maximum + 1
    return _access(
        side.region, side.address, dma.length, ((planes, side.strides[0]), (runs, side.strides[1]))
    )


def index_accesses(dma: Dma) -> list[Access]:
    if dma.index is None:
        return []
    planes, runs = dma.counts
    return [
        _access(dma.index.region, dma.index.address, runs * INDEX_SIZE, ((planes, dma.index.plane_stride),))
    ]


def _access(region: int, address: int, run: int, axes: tuple[Axis, ...]) -> Access:
    low, high, counts, strides = _lattice(run, axes)
    return Access(region, address + low, address + high, counts, strides)


@lru_cache(maxsize=4096)
def _lattice(run: int, axes: tuple[Axis, ...]) -> tuple[int, int, tuple[int, ...], tuple[int, ...]]:
    """Runs of bytes repeated along axes, with strides made positive and touching runs joined."""
    low = sum((count - 1) * stride for count, stride in axes if stride < 0)
    high = sum((count - 1) * stride for count, stride in axes if stride > 0) + run
    counts, strides = [run], [1]
    for stride, count in sorted((abs(stride), count) for count, stride in axes if count > 1):
        if stride <= counts[0] * strides[0] and stride % strides[0] == 0:
            counts[0] += (count - 1) * stride // strides[0]
        else:
            counts.insert(0, count)
            strides.insert(0, stride)
    return low, high, tuple(counts), tuple(strides)
