"""The bounding address ranges that a command reads and writes."""

from collections.abc import Iterable
from typing import NamedTuple

from workers.npu.accelerators import BANK_SIZE, Accelerator
from workers.npu.commands import (
    BRICK,
    INDEX_SIZE,
    INTERNAL,
    Command,
    Dma,
    DmaSide,
    FeatureMap,
    Kernel,
    Span,
    Storage,
)


class Ranges(NamedTuple):
    reads: list[Span]
    writes: list[Span]

    def conflicts_with(self, other: "Ranges") -> bool:
        pairs = ((self.writes, other.reads), (self.writes, other.writes), (self.reads, other.writes))
        return any(overlap(mine, theirs) for own, others in pairs for mine in own for theirs in others)


def ranges_of(command: Kernel | Dma, accelerator: Accelerator) -> Ranges:
    if isinstance(command, Dma):
        reads = [_dma_bounds(command, command.source)]
        if index := command.index:
            planes, runs = command.counts
            reads.append(
                Span(index.region, index.address, (planes - 1) * index.plane_stride + runs * INDEX_SIZE)
            )
        return Ranges(reads, [_dma_bounds(command, command.destination)])
    reads = [*map(bounds, command.inputs), *command.weights, *command.scales]
    writes = [bounds(command.ofm)] if command.ofm.storage is Storage.MEMORY else []
    if command.table:
        reads.append(command.table)
    if accelerator.tables_share_banks:
        writes.append(Span(INTERNAL, 0, accelerator.banks * BANK_SIZE))
    return Ranges(reads, writes)


def addresses_region(commands: Iterable[Command], region: int) -> bool:
    """Whether a stream writes to that region, as it must before it reads one that starts empty."""
    return any(
        each.destination.region == region
        if isinstance(each, Dma)
        else isinstance(each, Kernel) and (each.ofm.storage, each.ofm.region) == (Storage.MEMORY, region)
        for each in commands
    )


def _dma_bounds(dma: Dma, side: DmaSide) -> Span:
    planes, runs = dma.counts
    last_run = dma.index.maximum if dma.index and side.indexed else runs - 1
    moves = (planes - 1) * side.strides[0], last_run * side.strides[1]
    return Span(
        side.region, side.address + sum(min(each, 0) for each in moves), sum(map(abs, moves)) + dma.length
    )


def bounds(feature_map: FeatureMap) -> Span:
    last_channel = channel_offset(feature_map, feature_map.shape.depth - 1) + feature_map.element_size
    corners = [
        tile.address + down + across
        for tile in feature_map.tiles()
        for down in (0, (tile.height - 1) * feature_map.stride_y)
        for across in (0, (tile.width - 1) * feature_map.stride_x)
    ]
    return Span(feature_map.region, min(corners), max(corners) - min(corners) + last_channel)


def channel_offset(feature_map: FeatureMap, channel: int) -> int:
    if feature_map.bricked:
        return channel // BRICK * feature_map.stride_c + channel % BRICK * feature_map.element_size
    return channel * feature_map.element_size


def runs_in_address_order(feature_map: FeatureMap) -> bool:
    """False for the strides of a transpose or a reversal."""
    return 0 < feature_map.stride_x <= feature_map.stride_y


def overlap(first: Span, second: Span) -> bool:
    return first.region == second.region and first.address < second.end and second.address < first.end
