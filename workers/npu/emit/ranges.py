"""The bounding address ranges that a command reads and writes."""

from typing import NamedTuple

from workers.npu.accelerators import BANK_SIZE, Accelerator
from workers.npu.commands import BRICK, INTERNAL, Dma, FeatureMap, Kernel, Span


class Ranges(NamedTuple):
    reads: list[Span]
    writes: list[Span]

    def conflicts_with(self, other: "Ranges") -> bool:
        pairs = ((self.writes, other.reads), (self.writes, other.writes), (self.reads, other.writes))
        return any(overlap(mine, theirs) for own, others in pairs for mine in own for theirs in others)


def ranges_of(command: Kernel | Dma, accelerator: Accelerator) -> Ranges:
    if isinstance(command, Dma):
        source, destination = (
            Span(side.region, side.address, command.length) for side in (command.source, command.destination)
        )
        return Ranges([source], [destination])
    reads = [*map(bounds, command.inputs), *command.weights, *command.scales]
    writes = [bounds(command.ofm)]
    if command.table:
        reads.append(command.table)
    if accelerator.tables_share_banks:
        writes.append(Span(INTERNAL, 0, accelerator.banks * BANK_SIZE))
    return Ranges(reads, writes)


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
