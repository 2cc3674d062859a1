"""Proposals: the directions and addresses that bring a cover within the memory that it was planned for."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from workers.pipeline.cascade.memory.allocate import allocate, live_bytes
from workers.pipeline.cascade.memory.memory_map import Addresses, MemoryMap, buffers_of
from workers.pipeline.cascade.options import Effort
from workers.pipeline.cascade.pricing import Pricer
from workers.pipeline.cascade.steps import Outline, StepSequence, steps_of


class Proposal(Struct, frozen=True):
    """An outline with the addresses of its buffers, from which a schedule can be made again."""

    outline: Outline
    addresses: Addresses


class Allocated(NamedTuple):
    outline: Outline
    sequence: StepSequence
    memory: MemoryMap
    overflow: int  # bytes past the goals
    crowded_step: int  # where the highest buffer is first used


def allocate_outline(outline: Outline, goals: Mapping[int, int], effort: Effort, pricer: Pricer) -> Allocated:
    """The outline allocated as nearly within each region's goal as that effort reaches.

    A plan that overwrites its input can run either way, which leaves its output in different places.
    """
    best = _allocated(outline, goals, effort.moves, pricer)
    fast = pricer.system.fast_region
    tried: set[int] = set()
    for _ in range(min(effort.turns, effort.steps // len(best.sequence.steps))):
        untried = {start: step for start, step in best.sequence.overwrites.items() if start not in tried}
        if not untried or best.overflow <= pricer.options.harmless_overflow * best.memory.sizes[fast]:
            break
        start = min(untried, key=lambda each: abs(untried[each] - best.crowded_step))
        tried.add(start)
        turned = replace(best.outline, staying=(*best.outline.staying, start))
        best = min(best, _allocated(turned, goals, effort.moves, pricer), key=lambda each: each.overflow)
    return best


def _allocated(outline: Outline, goals: Mapping[int, int], moves: int, pricer: Pricer) -> Allocated:
    sequence = steps_of(outline, pricer)
    regions = buffers_of(sequence, pricer.program, pricer.system)
    addresses, overflow, crowded_step = {}, 0, 0
    for region, buffers in regions.items():
        lives = buffers.lives
        # Weights go on top, where the memory that they leave joins what is free for prefetching.
        tiers = [int(tensor not in sequence.low_tensors) for tensor in buffers.tensors]
        tiers += [2] * (len(lives) - len(tiers))
        least = max([int(live_bytes(lives, len(sequence.steps)).max()), *(life.size for life in lives)])
        goal = max(goals[region], least)
        addresses[region] = allocate(lives, tiers, goal, moves, pricer.options)
        ends = (
            (address + life.size, life.first) for life, address in zip(lives, addresses[region], strict=True)
        )
        end, step = max(ends, default=(0, 0))
        if end > goal:
            overflow, crowded_step = overflow + end - goal, step
    return Allocated(outline, sequence, MemoryMap(regions, addresses), overflow, crowded_step)
