"""The memory and the layout of each tensor that is held whole."""

from typing import NamedTuple

from workers.npu.commands import BRICK, FeatureMap
from workers.npu.cost.kernels import Site
from workers.npu.cost.system import ARENA, CACHE, CONSTANTS, System
from workers.npu.rounding import round_up
from workers.pipeline.cascade.rolling import RollingBuffer, Slots, compacted
from workers.pipeline.ir.lift import ALIGNMENT
from workers.pipeline.ir.parts import CONSTANT, Buffer, Part, Program

NO_SAVING = 1 << 40
_SHORTEST_RUN = 8  # bytes that the NPU takes from an NHWC pixel at once
_MOST_THRESHOLDS = {ARENA: 3, CACHE: 7}


class TensorStorage(NamedTuple):
    region: int
    size: int
    compact: bool  # whether an NHCWB16 tensor becomes NHWC
    fold: RollingBuffer | None = None


def whole_storage(program: Program, system: System, saving_from: int) -> list[TensorStorage]:
    """Tensors of at least `saving_from` bytes give up speed for fast memory.

    With a dedicated cache they move to the arena. Otherwise they lose the padding of their channels.
    """
    storage = []
    for buffer, pinned in zip(program.tensors, program.pinned, strict=True):
        saves = buffer.size >= saving_from
        region = ARENA if pinned or saves else system.fast_region
        squeezed = saves and system.fast_region == ARENA and _is_padded(buffer)
        compact = squeezed or compacts_freely(buffer, system, region)
        size = round_up(compacted(buffer.size, buffer), ALIGNMENT) if compact else buffer.size
        storage.append(TensorStorage(region, size, compact))
    return storage


def rolling_storage(fold: RollingBuffer, system: System) -> TensorStorage:
    return TensorStorage(system.fast_region, fold.size, isinstance(fold, Slots) and fold.compact, fold)


def saving_thresholds(program: Program, system: System) -> list[int]:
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
    thresholds = [NO_SAVING]
    for size in sorted(sizes, reverse=True):
        if size * 1.8 <= thresholds[-1] and len(thresholds) < _MOST_THRESHOLDS[system.fast_region] - 1:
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
    def site(tensor: int, view: FeatureMap) -> Site:
        if tensor == CONSTANT:
            return Site(system.port_of(CONSTANTS), view.bricked, view.stride_x)
        held, grid = storage[tensor], program.tensors[tensor].grid
        if held.compact and grid:
            return Site(system.port_of(held.region), False, grid.depth * grid.element_size)
        return Site(system.port_of(held.region), view.bricked, view.stride_x)

    sites = list(map(site, part.tensors, part.views))
    return sites[0], sites[-2], sites[-1]


def _is_padded(buffer: Buffer) -> bool:
    return buffer.grid is not None and buffer.grid.depth % BRICK > 0
