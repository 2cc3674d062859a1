"""The cycles of compiled command streams, from their commands alone."""

from collections.abc import Sequence
from typing import NamedTuple

from workers.npu.commands import Command, Dma, Kernel, Storage, chains
from workers.npu.cost.kernels import Cost, kernel_costs
from workers.npu.cost.system import System
from workers.npu.cost.timeline import START_CYCLES_RANGE, Timeline

_WORD = 4


class Estimate(NamedTuple):
    cycles: int
    cycles_range: tuple[int, int]  # if starting an operation is free, and if it is dear
    kernel_ends: list[float]  # in running order, over all streams
    kernel_costs: list[Cost]


def estimate_streams(streams: Sequence[Sequence[Command]], system: System) -> Estimate:
    """For streams that run one after another."""
    kernels = [command for stream in streams for command in stream if isinstance(command, Kernel)]
    costs = kernel_costs(kernels, system)
    likely, low, high = (
        _play(streams, costs, Timeline(system, cycles)) for cycles in (None, *START_CYCLES_RANGE)
    )
    ends = [end for end, chain in zip(likely.kernel_ends, chains(kernels), strict=False) for _ in chain]
    return Estimate(round(likely.now), (round(low.now), round(high.now)), ends, costs)


def _play(streams: Sequence[Sequence[Command]], costs: list[Cost], timeline: Timeline) -> Timeline:
    pending_costs = iter(costs)
    for stream in streams:
        words_read = 0
        chain: list[tuple[Kernel, Cost]] = []
        for command in stream:
            command_bytes = _WORD * (command.offset + 1 - words_read)
            if isinstance(command, Kernel):
                chain.append((command, next(pending_costs)))
                if command.ofm.storage is Storage.CHAINED:
                    continue
                first, cost = chain[0]
                timeline.start_kernel(cost, first.blockdep, command_bytes)
                chain = []
            elif isinstance(command, Dma):
                runs = command.counts[0] * command.counts[1]
                regions = command.source.region, command.destination.region
                timeline.start_dma(*regions, runs * command.length, command_bytes, runs)
            else:
                wait = timeline.wait_for_dmas if command.for_dma else timeline.wait_for_kernels
                wait(command.outstanding)
                continue
            words_read = command.offset + 1
        timeline.drain()
    return timeline
