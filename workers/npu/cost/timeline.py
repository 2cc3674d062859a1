"""The kernel queue and the DMA queue, running side by side and sharing the ports."""

from collections import deque
from dataclasses import dataclass

from workers.npu.commands import CONSTANTS, INTERNAL
from workers.npu.cost.channels import dma_cycles
from workers.npu.cost.kernels import Cost
from workers.npu.cost.system import System

# Arm publishes no cost for starting an operation. A choice of schedule must hold across the range.
# U85's is fitted: with 32, the published counts of three models were 5% higher on average.
START_CYCLES = {"u55": 32, "u65": 32, "u85": 100}
START_CYCLES_RANGE = (0, 200)


@dataclass(slots=True)
class _Job:
    remaining: float  # cycles, if it had the ports to itself
    load0: float  # the share of each port that it would take
    load1: float


class Timeline:
    """Commands issue in order, so one that finds its queue full holds up all that follow."""

    def __init__(self, system: System, start_cycles: int | None = None) -> None:
        self._system = system
        self._start_cycles = START_CYCLES[system.accelerator.family] if start_cycles is None else start_cycles
        self._kernels: deque[_Job] = deque()
        self._dmas: deque[_Job] = deque()
        self._previous: Cost | None = None
        self.now = 0.0
        self.kernel_ends: list[float] = []

    @property
    def kernel_backlog(self) -> float:
        return sum(job.remaining for job in self._kernels)

    @property
    def dma_backlog(self) -> float:
        return sum(job.remaining for job in self._dmas)

    @property
    def has_idle_port(self) -> bool:
        """Whether the kernels in the queue leave the constants' port more time than the DMAs need."""
        port = self._system.port_of(CONSTANTS)
        progress = 0.0
        dma_load = (self._dmas[0].load0, self._dmas[0].load1)[port] if self._dmas else 1.0
        for kernel in self._kernels:
            load = (kernel.load0, kernel.load1)[port]
            progress += kernel.remaining * min(1, (1 - load) / dma_load)
            if load > 0.5:  # a DMA for the next kernel's time would start now, and take turns from this one
                break
        return self.dma_backlog <= progress

    def start_kernel(self, cost: Cost, blockdep: int, command_bytes: int) -> None:
        """BLOCKDEP hides that many block periods of the gap between this kernel and the one before."""
        gap = cost.head
        if self._previous:
            gap = max(0, gap + self._previous.tail - blockdep * max(cost.period, self._previous.period))
        self._previous = cost
        self.wait_for_kernels(self._system.accelerator.max_outstanding_kernels - 1)
        self._kernels.append(self._job(gap + cost.body, [cost.port0, cost.port1], command_bytes))

    def start_dma(
        self, source: int, destination: int, length: int, command_bytes: int, runs: int = 1
    ) -> None:
        """From one region to another, in that many pieces."""
        busy, bus = [0.0, 0.0], self._system.bus_of(source)
        busy[self._system.port_of(source)] = length / bus.bandwidth
        cycles = dma_cycles(length, source, self._system, runs) + bus.read_latency
        if destination != INTERNAL:
            bus = self._system.bus_of(destination)
            busy[self._system.port_of(destination)] += length / bus.bandwidth
            cycles = max(cycles, length / bus.bandwidth + bus.write_latency)
        self.wait_for_dmas(self._system.accelerator.max_outstanding_dmas - 1)
        self._dmas.append(self._job(cycles, busy, command_bytes))

    def wait_for_kernels(self, outstanding: int) -> None:
        while len(self._kernels) > outstanding:
            self._run_to_next_end()

    def wait_for_dmas(self, outstanding: int) -> None:
        while len(self._dmas) > outstanding:
            self._run_to_next_end()

    def drain(self) -> float:
        """End a command stream, and give the time."""
        self.wait_for_kernels(0)
        self.wait_for_dmas(0)
        if self._previous:
            self.now += self._previous.tail
            self._previous = None
        return self.now

    def _job(self, cycles: float, busy: list[float], command_bytes: int) -> _Job:
        busy[self._system.port_of(CONSTANTS)] += command_bytes / self._system.bus_of(CONSTANTS).bandwidth
        cycles = max(cycles + self._start_cycles, *busy, 1)
        return _Job(cycles, busy[0] / cycles, busy[1] / cycles)

    def _run_to_next_end(self) -> None:
        running = [queue[0] for queue in (self._kernels, self._dmas) if queue]
        speeds = _shared_speeds(*running) if len(running) > 1 else (1.0,)
        times = [job.remaining / speed for job, speed in zip(running, speeds, strict=True)]
        elapsed = min(times)
        for job, speed, time in zip(running, speeds, times, strict=True):
            job.remaining = (time - elapsed) * speed
        self.now += elapsed
        if self._kernels and not self._kernels[0].remaining:
            self._kernels.popleft()
            self.kernel_ends.append(self.now)
        if self._dmas and not self._dmas[0].remaining:
            self._dmas.popleft()


def _shared_speeds(kernel: _Job, dma: _Job) -> tuple[float, float]:
    """A port serves the two by turns: each gets half of it, and whatever the other does not want."""
    kernel_speed = dma_speed = 1.0
    for kernel_load, dma_load in ((kernel.load0, dma.load0), (kernel.load1, dma.load1)):
        if kernel_load + dma_load > 1:
            kernel_speed = min(kernel_speed, max(0.5, 1 - dma_load) / kernel_load)
            dma_speed = min(dma_speed, max(0.5, 1 - kernel_load) / dma_load)
    return kernel_speed, dma_speed
