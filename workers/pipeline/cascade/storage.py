"""The memory and the layout of each tensor."""

from itertools import accumulate
from typing import NamedTuple

from workers.npu.commands import ARENA, BRICK, CACHE, CONSTANTS, FeatureMap
from workers.npu.cost.kernels import Site
from workers.npu.cost.system import System
from workers.npu.rounding import round_up
from workers.pipeline.cascade.options import SearchOptions
from workers.pipeline.cascade.rolling import RollingBuffer, Slots
from workers.pipeline.ir.buffers import ALIGNMENT, Buffer
from workers.pipeline.ir.parts import CONSTANT, Part
from workers.pipeline.ir.program import Program

NO_SAVING = 1 << 40
_SHORTEST_RUN = 8  # bytes that the NPU takes from an NHWC pixel at once


class TensorStorage(NamedTuple):
    region: int
    size: int
    compact: bool  # whether an NHCWB16 tensor becomes NHWC
    rolling: RollingBuffer | None = None  # or else it is held whole


def whole_storage(program: Program, system: System, saving_from: int) -> list[TensorStorage]:
    """The storage of each tensor if it is held whole. From `saving_from` bytes on, it saves fast memory.

    With a dedicated cache such a tensor moves to the arena. Otherwise it loses the padding of its channels.
    """
    storage = []
    for buffer, pinned in zip(program.tensors, program.pinned, strict=True):
        saves = buffer.size >= saving_from
        region = ARENA if pinned or saves else system.fast_region
        squeezed = saves and system.fast_region == ARENA and _is_padded(buffer)
        compact = squeezed or compacts_freely(buffer, system, region)
        size = round_up(buffer.compacted(buffer.size), ALIGNMENT) if compact else buffer.size
        storage.append(TensorStorage(region, size, compact))
    return storage


def crossing_bytes(program: Program, system: System, saving_from: int) -> list[int]:
    """For each position, the bytes of whole tensors that the nodes before it leave for the rest."""
    changes = [0] * (len(program.nodes) + 1)
    for held, first, last in zip(
        whole_storage(program, system, saving_from), *program.lifetimes, strict=True
    ):
        if first <= last:
            changes[first + 1] += held.size
            changes[last + 1] -= held.size
    return list(accumulate(changes))


def rolling_storage(buffer: RollingBuffer, system: System) -> TensorStorage:
    return TensorStorage(
        system.fast_region, buffer.size, isinstance(buffer, Slots) and buffer.compact, buffer
    )


def saving_thresholds(program: Program, system: System, options: SearchOptions) -> list[int]:
    """The values of `saving_from` worth trying, from none of the tensors to all."""
    sizes = {
        buffer.size
        for buffer, pinned, first, last in zip(
            program.tensors, program.pinned, *program.lifetimes, strict=True
        )
        if first <= last
        and not pinned
        and (
            system.fast_region == CACHE or (_is_padded(buffer) and not compacts_freely(buffer, system, ARENA))
        )
    }
    most = options.cache_saving_thresholds if system.fast_region == CACHE else options.saving_thresholds
    thresholds = [NO_SAVING]
    for size in sorted(sizes, reverse=True):
        if size * options.threshold_spacing <= thresholds[-1] and len(thresholds) < most - 1:
            thresholds.append(size)
    return [*thresholds, 0] if sizes and min(sizes) < thresholds[-1] else thresholds


def compacts_freely(buffer: Buffer, system: System, region: int) -> bool:
    """Whether so few channels cost no more to move as NHWC than padded to a brick."""
    if buffer.grid is None:
        return False
    depth = buffer.grid.depth
    return depth == _SHORTEST_RUN or (
        depth < _SHORTEST_RUN and depth * system.bus_of(region).burst <= BRICK * _SHORTEST_RUN
    )


def sites_of(
    part: Part, storage: list[TensorStorage], program: Program, system: System
) -> tuple[Site, Site, Site]:
    """Where the cost model finds a Part's input, the slowest of its other inputs, and its output."""

    def site(tensor: int, view: FeatureMap) -> Site:
        if tensor == CONSTANT:
            return Site(system.port_of(CONSTANTS), view.bricked, view.stride_x)
        held, grid = storage[tensor], program.tensors[tensor].grid
        if held.compact and grid:
            return Site(system.port_of(held.region), False, grid.depth * grid.element_size)
        return Site(system.port_of(held.region), view.bricked, view.stride_x)

    *inputs, output = map(site, part.tensors, part.views)
    first, *others = inputs or [output]
    return first, max(others, key=lambda each: system.ports[each.port].read_latency, default=first), output


def _is_padded(buffer: Buffer) -> bool:
    return buffer.grid is not None and buffer.grid.depth % BRICK > 0
