"""How fast data crosses a port: no faster than the bus, and no faster than its requests can be in flight.

By Little's law, n requests in flight for a latency of t cycles complete one every t / n cycles. The memory
limits n for the whole port. So does the buffer that each of the NPU's read channels has for the replies.
"""

from collections.abc import Sequence
from functools import cache
from math import inf
from typing import NamedTuple

import numpy as np

from workers.npu.accelerators import Accelerator
from workers.npu.cost.system import Bus, System
from workers.npu.rounding import Numbers, round_up

U85_UTILISATION = 0.8  # of the requests that could be in flight: Arm's figure


class ChannelLimits(NamedTuple):
    """The bytes that each read channel keeps in flight."""

    dma: float
    elementwise: float
    weights: float
    fast_weights: float
    input: float
    scales: float


_U55_LIMITS = ChannelLimits(inf, inf, inf, inf, inf, scales=256)  # Arm states no other
_U85_BUFFER_WORDS = {  # Arm's figures, in words of 16 bytes
    128: (64, 64, 128, 128, 104, 16),
    256: (104, 104, 128, 128, 128, 16),
    512: (128, 128, 256, 256, 128, 16),
    1024: (256, 256, 416, 208, 256, 16),
    2048: (256, 256, 512, 256, 256, 16),
}


@cache
def channel_limits(accelerator: Accelerator) -> ChannelLimits:
    if accelerator.family != "u85":
        return _U55_LIMITS
    return ChannelLimits(*(U85_UTILISATION * 16 * words for words in _U85_BUFFER_WORDS[accelerator.macs]))


class Traffic(NamedTuple):
    """What one channel moves over a whole kernel. All but the port are in cycles."""

    port: Numbers
    bus: Numbers  # that its data keeps the bus busy
    requests: Numbers  # that it would keep all of the port's request slots taken
    cycles: Numbers  # that it takes with the port to itself
    latency: Numbers


def read(size: Numbers, run: Numbers, port: Numbers, limit: Numbers, system: System) -> Traffic:
    """Of `size` bytes in contiguous runs of `run`, through a channel that keeps `limit` bytes in flight."""
    bus = _buses(system, port)
    bursts, moved = _bursts(size, run, bus)
    busy, requests = moved / bus.bandwidth, bursts * bus.read_latency / bus.reads_in_flight
    cycles = np.maximum(np.maximum(busy, requests), moved * bus.read_latency / limit)
    return Traffic(port, busy, requests, cycles, bus.read_latency)


def write(size: Numbers, run: Numbers, port: Numbers, system: System) -> Traffic:
    bus = _buses(system, port)
    bursts, moved = _bursts(size, run, bus)
    busy, requests = moved / bus.bandwidth, bursts * bus.write_latency / bus.writes_in_flight
    return Traffic(port, busy, requests, np.maximum(busy, requests), bus.write_latency)


def port_cycles(port: int, reads: Sequence[Traffic], written: Traffic) -> Numbers:
    """Reads and writes share the bus, but each has request slots of its own."""
    bus = requests = 0
    for each in reads:
        here = each.port == port
        bus, requests = bus + here * each.bus, requests + here * each.requests
    here = written.port == port
    return np.maximum(bus + here * written.bus, np.maximum(requests, here * written.requests))


def dma_cycles(size: float, region: int, system: System, runs: int = 1) -> float:
    """For a DMA to read `size` bytes of a region, without the wait for the first."""
    bus = system.bus_of(region)
    in_flight = max(runs, size / bus.burst) / bus.reads_in_flight
    round_trips = max(in_flight, size / channel_limits(system.accelerator).dma)
    return max(size / bus.bandwidth, round_trips * bus.read_latency)


def _buses(system: System, port: Numbers) -> Bus:
    return Bus(*_bus_table(system.ports)[:, np.asarray(port, int)])


@cache
def _bus_table(ports: tuple[Bus, Bus]) -> Numbers:
    return np.array(ports).T


def _bursts(size: Numbers, run: Numbers, bus: Bus) -> tuple[Numbers, Numbers]:
    """Their number and their bytes. A short run is a burst of its own, in whole beats."""
    run = np.minimum(np.maximum(run, 1), bus.burst)
    bursts = size / run
    return bursts, bursts * np.minimum(round_up(run, bus.beat), bus.burst)
