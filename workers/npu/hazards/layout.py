"""Rules that one operation must keep by itself: alignment, tiling, and staying clear of its own inputs."""

from collections.abc import Iterator

from workers.npu.accelerators import Accelerator
from workers.npu.commands import BRICK, INTERNAL, Dma, FeatureMap, Kernel, Kind, Storage
from workers.npu.hazards.access import map_accesses, overlap, span_access
from workers.npu.hazards.operation import Operation

ALIGNMENT = 16


def kernel_layout_faults(kernel: Kernel) -> Iterator[str]:
    for name, feature_map in (("IFM", kernel.ifm), ("IFM2", kernel.ifm2), ("OFM", kernel.ofm)):
        if feature_map and feature_map.storage is Storage.MEMORY:
            yield from _map_faults(name, feature_map)
    if any((span.address | span.length) % ALIGNMENT for span in kernel.weights + kernel.scales):
        yield f"has weights or scales that are not aligned to {ALIGNMENT} bytes"


def _map_faults(name: str, feature_map: FeatureMap) -> Iterator[str]:
    tiles = feature_map.tiles()
    alignment = ALIGNMENT if feature_map.bricked else feature_map.element_size
    inner_stride = feature_map.stride_c if feature_map.bricked else feature_map.stride_x
    if (feature_map.stride_y | inner_stride) % alignment or any(tile.address % alignment for tile in tiles):
        yield f"has an {name} whose address or strides are not aligned to {alignment} bytes"
    if not feature_map.bricked and len(tiles) == 2 and tiles[1].top and tiles[1].address < tiles[0].address:
        yield f"has an {name} in a rolling buffer that is not NHCWB16"


def self_overlap_faults(kernel: Kernel, operation: Operation) -> Iterator[str]:
    """Blocks are read and written in an order that is the hardware's to choose."""
    if not overlap(operation.writes, operation.reads):
        return
    if overlap(operation.writes, [span_access(span) for span in kernel.weights + kernel.scales]):
        yield "overwrites its own weights or scales"
    for feature_map in kernel.inputs:
        if overlap(operation.writes, map_accesses(feature_map)) and not _in_place(kernel, feature_map):
            yield "overwrites its own input, other than element for element"


def _in_place(kernel: Kernel, source: FeatureMap) -> bool:
    """Whether each output element replaces the one input element that it depends on."""
    window, ofm = kernel.window, kernel.ofm
    one_to_one = (
        kernel.kind is not Kind.CONV
        and (window.height, window.width, window.stride_y, window.stride_x) == (1, 1, 1, 1)
        and source.shape == ofm.shape == kernel.shape
    )
    return one_to_one and _addressing(source) == _addressing(ofm)


def _addressing(feature_map: FeatureMap) -> tuple[object, ...]:
    height, width, depth = feature_map.shape
    return (
        feature_map.tiles(),
        feature_map.element_size,
        height > 1 and feature_map.stride_y,
        width > 1 and feature_map.stride_x,
        depth > BRICK and (feature_map.stride_c if feature_map.bricked else BRICK * feature_map.element_size),
    )


def dma_layout_faults(dma: Dma, accelerator: Accelerator) -> Iterator[str]:
    """U55 moves whole 16-byte words. The others need that only of their internal memory."""
    for side in (dma.source, dma.destination):
        if (accelerator.family == "u55" or side.region == INTERNAL) and (
            side.address | dma.length
        ) % ALIGNMENT:
            yield f"has an address or length that is not aligned to {ALIGNMENT} bytes"
            return
