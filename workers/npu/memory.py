"""Spans, feature maps and DMA transfers as views of the regions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.npu.commands import BRICK, INTERNAL, Dma, DmaSide, FeatureMap, Span
from workers.npu.errors import StreamError

Regions = Mapping[int, NDArray[np.uint8]]  # each contiguous
Array = NDArray[Any]

_BYTE, _INDEX = np.dtype(np.uint8), np.dtype("<i4")
_TYPES = {
    (size, signed): np.dtype(f"<{'ui'[signed]}{size}") for size in (1, 2, 4, 8) for signed in (False, True)
}


def element_type(feature_map: FeatureMap) -> np.dtype[Any]:
    return _TYPES[feature_map.element_size, feature_map.signed]


def read_span(regions: Regions, span: Span) -> bytes:
    return _view(regions, span.region, span.address, _BYTE, (span.length,), (1,)).tobytes()


def read_feature_map(regions: Regions, feature_map: FeatureMap) -> Array:
    """A feature map's elements by row, column and channel. The result may be a view of the region."""
    pieces = _pieces(regions, feature_map)
    if len(pieces) == 1:
        return pieces[0][0].reshape(feature_map.shape)
    values = np.empty(feature_map.shape, element_type(feature_map))
    for view, place in pieces:
        values[place].reshape(view.shape)[...] = view
    return values


def write_feature_map(regions: Regions, feature_map: FeatureMap, values: Array) -> None:
    for view, place in _pieces(regions, feature_map):
        _check_writable(view, feature_map.region)
        view[...] = values[place].reshape(view.shape)


def check_bounds(regions: Regions, feature_map: FeatureMap) -> None:
    _pieces(regions, feature_map)


def copy(regions: Regions, dma: Dma) -> None:
    source, destination = _runs(regions, dma, dma.source), _runs(regions, dma, dma.destination)
    _check_writable(destination, dma.destination.region)
    if dma.index is None:
        destination[...] = source
        return
    index = dma.index
    indices = _view(
        regions, index.region, index.address, _INDEX, dma.counts, (index.plane_stride, _INDEX.itemsize)
    )
    if indices.size and not 0 <= indices.min() <= indices.max() <= index.maximum:
        raise StreamError(f"a DMA's index is outside 0 to {index.maximum}")
    chosen = np.arange(dma.counts[0])[:, None], indices
    destination[chosen if dma.destination.indexed else ...] = source[chosen if dma.source.indexed else ...]


def _runs(regions: Regions, dma: Dma, side: DmaSide) -> Array:
    planes, runs = dma.counts
    if side.indexed and dma.index:
        runs = dma.index.maximum + 1
    return _view(regions, side.region, side.address, _BYTE, (planes, runs, dma.length), (*side.strides, 1))


def _pieces(regions: Regions, feature_map: FeatureMap) -> list[tuple[Array, tuple[slice, ...]]]:
    """Strided views that cover the feature map, each with its place in it."""
    dtype, size, depth = element_type(feature_map), feature_map.element_size, feature_map.shape.depth
    region, strides = feature_map.region, (feature_map.stride_y, feature_map.stride_x)
    bricks = depth // BRICK if feature_map.bricked and depth > BRICK else 0
    split = bricks * BRICK
    pieces: list[tuple[Array, tuple[slice, ...]]] = []
    for address, top, left, height, width in feature_map.tiles():
        rows, columns = slice(top, top + height), slice(left, left + width)
        if bricks:
            brick_strides = (*strides, feature_map.stride_c, size)
            view = _view(regions, region, address, dtype, (height, width, bricks, BRICK), brick_strides)
            pieces.append((view, (rows, columns, slice(split))))
        if split < depth:
            address += bricks * feature_map.stride_c
            view = _view(regions, region, address, dtype, (height, width, depth - split), (*strides, size))
            pieces.append((view, (rows, columns, slice(split, depth))))
    return pieces


def _view(
    regions: Regions,
    region: int,
    address: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
) -> Array:
    memory = regions.get(region)
    # numpy checks the bounds of any buffer but an empty one.
    if memory is not None and memory.size:
        try:
            return np.ndarray(shape, dtype, memory, address, strides)
        except (TypeError, ValueError):
            pass
    size = 0 if memory is None else memory.size
    raise StreamError(f"an access at {address:#x} leaves {_name(region)}, which has {size:,} bytes")


def _check_writable(view: Array, region: int) -> None:
    if not view.flags.writeable:
        raise StreamError(f"a write goes to {_name(region)}, which is read-only")


def _name(region: int) -> str:
    return "the NPU's own memory" if region == INTERNAL else f"region {region}"
