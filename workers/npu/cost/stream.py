"""The cycles of compiled command streams, from their commands alone."""

from collections.abc import Sequence
from typing import NamedTuple

from workers.npu.commands import Command, Dma, Kernel
from workers.npu.cost.kernels import Cost, kernel_costs
from workers.npu.cost.system import System
from workers.npu.cost.timeline import START_CYCLES, START_CYCLES_RANGE, Timeline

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
        _play(streams, costs, Timeline(system, cycles)) for cycles in (START_CYCLES, *START_CYCLES_RANGE)
    )
    return Estimate(round(likely.now), (round(low.now), round(high.now)), likely.kernel_ends, costs)


def _play(streams: Sequence[Sequence[Command]], costs: list[Cost], timeline: Timeline) -> Timeline:
    pending_costs = iter(costs)
    for stream in streams:
        words_read = 0
        for command in stream:
            command_bytes = _WORD * (command.offset + 1 - words_read)
            if isinstance(command, Kernel):
                timeline.start_kernel(next(pending_costs), command.blockdep, command_bytes)
            elif isinstance(command, Dma):
                length = command.length * command.counts[0] * command.counts[1]
                timeline.start_dma(command.source.region, command.destination.region, length, command_bytes)
            else:
                wait = timeline.wait_for_dmas if command.for_dma else timeline.wait_for_kernels
                wait(command.outstanding)
                continue
            words_read = command.offset + 1
        timeline.drain()
    return timeline
