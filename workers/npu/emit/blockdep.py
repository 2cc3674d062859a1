"""BLOCKDEP: how many of the previous kernel's last jobs may be unfinished when a kernel starts.

No board confirms what is safe, so the value is the lower of what the true input windows allow and what
Arm's compiler would choose.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice, product
from typing import NamedTuple

from msgspec.structs import replace

from workers.npu.accelerators import Shape
from workers.npu.commands import BRICK, FeatureMap, Kernel, Window
from workers.npu.emit.ranges import bounds, channel_offset, overlap
from workers.npu.rounding import ceil_divide

_Interval = tuple[int, int]
_JobRanges = tuple[_Interval, _Interval, _Interval]  # rows, columns, channels


class Backing(NamedTuple):
    """The buffer in which an input lies."""

    size: int
    just_written: bool  # by the previous kernel, though perhaps not where the input reads it
    beside_output: bool = False  # a constant in the very memory that the previous kernel writes


def follows(previous: Kernel, source: FeatureMap, backing: Backing) -> bool:
    """Whether an input may hold what the previous kernel writes."""
    return backing.just_written or overlap(bounds(source), bounds(previous.ofm))


class _JobInputs(NamedTuple):
    """All that decides which part of an input each job of a kernel reads."""

    source: FeatureMap
    shape: Shape
    block: Shape
    window: Window
    job_depth: int


def lead(previous: Kernel, kernel: Kernel, source: FeatureMap, job_depth: int, most: int) -> int:
    """The BLOCKDEP that one input allows, if each job reads `job_depth` of its channels."""
    if _layout(source) != _layout(previous.ofm):
        return 0
    origin = previous.ofm.bases[0]
    reader = _JobInputs(_measured_from(origin, source), kernel.shape, kernel.block, kernel.window, job_depth)
    return _first_meeting(_measured_from(origin, previous.ofm), previous.block, reader, most)


def _measured_from(origin: int, feature_map: FeatureMap) -> FeatureMap:
    """The feature map with relative addresses, so that the stripes of a cascade share their answers."""
    top, _, bottom, _ = feature_map.bases
    wraps = feature_map.height0 < feature_map.shape.height
    return replace(feature_map, bases=(top - origin, 0, (bottom - origin) * wraps, 0))


@lru_cache(maxsize=1 << 14)
def _first_meeting(output: FeatureMap, block: Shape, reader: _JobInputs, most: int) -> int:
    last_first = [_steps(size, step)[::-1] for size, step in zip(output.shape, block, strict=True)]
    written = _jobs(last_first, most)
    lowest = most
    for read in (_jobs(_abutting_tiles(reader), most), _jobs(_true_windows(reader), most)):
        lowest = min(lowest, len(written), len(read))
        for (early, job), (late, block_written) in product(enumerate(read), enumerate(written)):
            if early + late < lowest and _boxes_meet(reader.source, job, output, block_written):
                lowest = early + late
    return lowest


def _layout(feature_map: FeatureMap) -> tuple[int, ...]:
    channel_stride = channel_offset(feature_map, BRICK)
    return (
        feature_map.bricked,
        feature_map.element_size,
        feature_map.stride_y,
        feature_map.stride_x,
        channel_stride,
    )


def _steps(size: int, step: int) -> list[_Interval]:
    return [(start, min(start + step, size)) for start in range(0, size, step)]


def _jobs(axes: Sequence[list[_Interval]], count: int) -> list[_JobRanges]:
    return list(islice(product(axes[0][:count], axes[1][:count], axes[2][:count]), count))


def _abutting_tiles(reader: _JobInputs) -> list[list[_Interval]]:
    """Arm's approximation, which leaves out padding, upscaling and the overlap of windows."""
    tile = (*reader.window.reach(reader.block.height, reader.block.width), reader.job_depth)
    return list(map(_steps, reader.source.shape, tile))


def _true_windows(reader: _JobInputs) -> list[list[_Interval]]:
    window, stored = reader.window, reader.source.shape
    scale = 2 if window.upscale else 1

    def axis(index: int, stride: int, extent: int, pad: int) -> list[_Interval]:
        outputs = _steps(reader.shape[index], reader.block[index])
        spans = ((start * stride - pad, (stop - 1) * stride + extent - pad) for start, stop in outputs)
        return [(max(a, 0) // scale, min(ceil_divide(b, scale), stored[index])) for a, b in spans]

    return [
        axis(0, window.stride_y, window.height, window.pad_top),
        axis(1, window.stride_x, window.width, window.pad_left),
        _steps(stored.depth, reader.job_depth),
    ]


def _boxes_meet(first: FeatureMap, first_box: _JobRanges, second: FeatureMap, second_box: _JobRanges) -> bool:
    """Whether boxes in two feature maps of one layout share a byte."""
    if first.bricked:
        strides = (first.stride_y, first.stride_c, first.stride_x)
    else:
        strides = (first.stride_y, first.stride_x, first.element_size)
    return any(
        _reaches(other_address - address, strides, counts, other_counts)
        for address, counts in _pieces(first, first_box)
        for other_address, other_counts in _pieces(second, second_box)
    )


def _pieces(feature_map: FeatureMap, box: _JobRanges) -> list[tuple[int, tuple[int, ...]]]:
    """The address and extents of the box in each tile. Bricks count whole."""
    (top, bottom), (left, right), (front, back) = box
    if feature_map.bricked:
        front -= front % BRICK
        inner = (ceil_divide(back - front, BRICK), right - left)
    else:
        inner = (right - left, back - front)
    offset = left * feature_map.stride_x + channel_offset(feature_map, front)
    pieces: list[tuple[int, tuple[int, ...]]] = []
    for tile in feature_map.tiles():
        start, stop = max(top, tile.top), min(bottom, tile.top + tile.height)
        if start < stop:
            pieces.append(
                (tile.address + (start - tile.top) * feature_map.stride_y + offset, (stop - start, *inner))
            )
    return pieces


def _reaches(
    distance: int, strides: Sequence[int], counts: Sequence[int], other_counts: Sequence[int]
) -> bool:
    """Whether two grids of cells, the second `distance` bytes after the first, share a byte."""
    if len(strides) == 1:
        return -other_counts[0] * strides[0] < distance < counts[0] * strides[0]
    inner = sum(
        (max(a, b) - 1) * stride
        for a, b, stride in zip(counts[1:], other_counts[1:], strides[1:], strict=True)
    )
    inner += strides[-1]
    low = max(1 - other_counts[0], (distance - inner) // strides[0] + 1)
    high = min(counts[0] - 1, (distance + inner - 1) // strides[0])
    return any(
        _reaches(distance - step * strides[0], strides[1:], counts[1:], other_counts[1:])
        for step in range(low, high + 1)
    )
