"""A schedule's buffers in the arena and the cache."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workers.npu.commands import ARENA
from workers.npu.cost.system import System
from workers.pipeline.cascade.memory.allocate import live_bytes, peak_of
from workers.pipeline.cascade.memory.liveness import Life, steady_life, tensor_lives
from workers.pipeline.cascade.steps import StepSequence
from workers.pipeline.ir.box import Integers
from workers.pipeline.ir.program import Program

Addresses = dict[int, list[int]]  # for each region, in the order of its buffers


class Occupancy(NamedTuple):
    """The memory that is taken, as rectangles of steps by addresses."""

    first: Integers
    last: Integers
    start: Integers
    end: Integers


@dataclass(frozen=True)
class RegionBuffers:
    tensors: list[int]
    lives: list[Life]  # those of the tensors, then of any reservations


def buffers_of(sequence: StepSequence, program: Program, system: System) -> dict[int, RegionBuffers]:
    buffers = {region: RegionBuffers([], []) for region in (ARENA, system.fast_region)}
    for tensor, life in tensor_lives(sequence, program).items():
        buffers[sequence.storage[tensor].region].tensors.append(tensor)
        buffers[sequence.storage[tensor].region].lives.append(life)
    buffers[system.fast_region].lives.extend(
        steady_life(each.first, each.last, each.size) for each in sequence.reservations
    )
    return buffers


class MemoryMap:
    def __init__(self, buffers: dict[int, RegionBuffers], addresses: Addresses) -> None:
        self._buffers, self.addresses = buffers, addresses
        self.sizes = {region: peak_of(each.lives, addresses[region]) for region, each in buffers.items()}
        self.tensor_addresses = {
            tensor: address
            for region, each in buffers.items()
            for tensor, address in zip(each.tensors, addresses[region], strict=False)
        }

    def reservation_addresses(self, region: int) -> list[int]:
        return self.addresses[region][len(self._buffers[region].tensors) :]

    def tensor_bytes(self, region: int, steps: int) -> Integers:
        """The bytes of a region's tensors that are live at each step."""
        buffers = self._buffers[region]
        return live_bytes(buffers.lives[: len(buffers.tensors)], steps)

    def occupancy(self, region: int) -> Occupancy:
        buffers = self._buffers[region]
        rectangles = [np.empty((4, 0), np.int64)]
        for _, life, address in zip(buffers.tensors, buffers.lives, self.addresses[region], strict=False):
            changes = ((life.starts[1:] != life.starts[:-1]) | (life.ends[1:] != life.ends[:-1])).nonzero()[
                0
            ] + 1
            firsts, stops = np.concatenate(((0,), changes)), np.concatenate((changes, (len(life.starts),)))
            starts, ends = life.starts[firsts], life.ends[firsts]
            runs = np.array([life.first + firsts, life.first + stops - 1, address + starts, address + ends])
            rectangles.append(runs[:, starts < ends])
        return Occupancy(*np.hstack(rectangles))
