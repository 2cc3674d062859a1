"""When each DMA starts and where it goes: weights are fetched as far ahead as free memory allows."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace

from workers.npu.commands import INTERNAL, Kernel, Span
from workers.npu.cost.kernels import Cost, kernel_costs
from workers.npu.cost.system import CONSTANTS
from workers.npu.cost.timeline import Timeline
from workers.pipeline.cascade.blocks import KERNEL_COMMAND_BYTES, contention
from workers.pipeline.cascade.kernels import kernels_of
from workers.pipeline.cascade.memory.memory_map import MemoryMap
from workers.pipeline.cascade.pricing import Pricer
from workers.pipeline.cascade.steps import Step, StepSequence
from workers.pipeline.cascade.transfers.free_space import FreeSpace
from workers.pipeline.cascade.transfers.tables import TableLoad, table_loads
from workers.pipeline.cascade.transfers.weight_loads import WeightLoad, weight_loads
from workers.pipeline.cascade.weights import WeightSlice
from workers.pipeline.ir.parts import Barrier, Part

_DMA_COMMAND_BYTES = 28
_FURTHEST_AHEAD = 2000  # steps

Load = WeightLoad | TableLoad


@dataclass
class Transfers:
    before: dict[int, list[Load]] = field(
        default_factory=dict
    )  # the loads that start before each step's kernel
    cycles: float = 0
    fast_bytes: int = 0  # all of the fast memory that is used, feature maps included

    def weight_loads(self) -> list[WeightLoad]:
        return [load for loads in self.before.values() for load in loads if isinstance(load, WeightLoad)]


class _StepCosts(NamedTuple):
    direct: Cost
    buffered: Cost


class TransferPlanner:
    """Plays a schedule on the cost model's timeline, and starts a DMA whenever that would hold nothing up."""

    def __init__(
        self,
        sequence: StepSequence,
        memory: MemoryMap,
        size_of: Callable[[Part, WeightSlice], int],
        pricer: Pricer,
    ) -> None:
        self.sequence, self.memory, self.system = sequence, memory, pricer.system
        owners = {
            step.weights: step.part for step in sequence.steps if isinstance(step, Step) and step.weights
        }
        self.sizes = {weights: size_of(part, weights) for weights, part in owners.items()}
        self.kernels = kernels = kernels_of(sequence, memory.tensor_addresses, pricer.program)
        system = pricer.system
        self.boxes = memory.occupancy(system.fast_region)
        self.homes = memory.reservation_addresses(system.fast_region)
        self.tables = table_loads(sequence.steps, system.accelerator)
        direct = dict(
            zip(kernels, kernel_costs(self._reading(CONSTANTS, list(kernels)), system), strict=True)
        )
        weighted = [position for position, kernel in kernels.items() if kernel.weights]
        self.load_count = len(weighted)
        buffered = dict(
            zip(weighted, kernel_costs(self._reading(system.fast_region, weighted), system), strict=True)
        )
        self.costs = {
            position: _StepCosts(cost, buffered.get(position, cost)) for position, cost in direct.items()
        }
        bodies = (
            self.costs[each].buffered.body if each in kernels else 0 for each in range(len(sequence.steps))
        )
        self.busy_before = [0, *accumulate(bodies)]

    def plan(self, capacity: int, from_top: bool = False) -> Transfers:
        return _Playback(self, max(capacity, self.memory.sizes[self.system.fast_region]), from_top).run()

    def _reading(self, region: int, positions: list[int]) -> list[Kernel]:
        kernels = []
        for position in positions:
            step, kernel = self.sequence.steps[position], self.kernels[position]
            if isinstance(step, Step) and step.weights:
                stream = Span(region, 0, self.sizes[step.weights])
                scales = kernel.scales if step.part.scales_apart else (stream._replace(length=0),)
                kernel = replace(kernel, weights=(stream,), scales=scales)
            kernels.append(kernel)
        return kernels


class _Playback:
    def __init__(self, planner: TransferPlanner, capacity: int, from_top: bool) -> None:
        self._planner, self._system, self._steps = planner, planner.system, planner.sequence.steps
        self._timeline = Timeline(planner.system)
        self._space = FreeSpace(planner.boxes, capacity, 2 * planner.load_count, from_top)
        self._transfers = Transfers()
        self._started: dict[Load, int] = {}  # each load's place in the DMA queue
        self._finished = 0  # how many a wait has covered
        self._serving: dict[int, list[Load]] = {}  # by step
        self._stream_end = 0
        self._tables = deque(planner.tables)
        self._weights: deque[WeightLoad] = deque()
        if self._system.buffers_weights:
            self._weights += weight_loads(planner.sequence, planner.homes, planner.sizes, self._space)

    def run(self) -> Transfers:
        for position, step in enumerate(self._steps):
            if isinstance(step, Barrier):
                self._timeline.drain()
                self._finished = len(self._started)
                continue
            if position > self._stream_end:
                self._stream_end = position
                while not isinstance(self._steps[self._stream_end], Barrier):
                    self._stream_end += 1
            self._start_what_is_due(position)
            self._run_kernel(position)
            self._start_ahead(position + 1)
        ends = [load.address + load.size for load in self._transfers.weight_loads()]
        self._transfers.cycles = self._timeline.now
        self._transfers.fast_bytes = max([int(self._planner.boxes.end.max(initial=0)), *ends])
        return self._transfers

    def _start_what_is_due(self, position: int) -> None:
        if self._tables and self._tables[0].steps[0] == position:
            self._start(self._tables.popleft(), position)
        is_due = self._weights and self._weights[0].steps[0] == position
        if is_due and not self._try_weights(position, (position - 2, position - 1, position)):
            self._weights.popleft()  # the kernel reads them where they are

    def _start_ahead(self, position: int) -> None:
        """Before the kernel at `position`, while the DMA queue would empty sooner than the kernels'."""
        horizon = min(self._stream_end, position + _FURTHEST_AHEAD)
        while self._timeline.dmas_end_first:
            weights_due = self._weights[0].steps[0] if self._weights else horizon
            table = self._tables[0] if self._tables else None
            table_due = table.steps[0] if table and table.free_from < position else horizon
            if weights_due < min(table_due, horizon) and self._try_weights(
                position, (position - 2, position - 1)
            ):
                continue
            if table_due >= horizon:
                return
            self._start(self._tables.popleft(), position)

    def _try_weights(self, position: int, free_from: tuple[int, ...]) -> bool:
        """Start the next load, if it pays and some memory is free from one of those steps on."""
        load = self._weights[0]
        if load.claim is not None:
            self._space.release(load.claim)
        elif not self._pays(load, position):
            return False
        if not any(self._place(load, step) for step in free_from):
            return False
        self._start(self._weights.popleft(), position)
        return True

    def _pays(self, load: WeightLoad, position: int) -> bool:
        planner = self._planner
        saved = 0.0
        for direct, buffered in (planner.costs[step] for step in load.steps):
            port = direct.port1 if self._system.port_of(CONSTANTS) else direct.port0
            saved += direct.body + contention(direct.body, port) - buffered.body
        lead = (
            planner.busy_before[load.steps[0]] - planner.busy_before[position] + self._timeline.kernel_backlog
        )
        copying = self._timeline.dma_backlog + load.size / self._system.bus_of(CONSTANTS).bandwidth
        return saved + lead > copying

    def _place(self, load: WeightLoad, free_from: int) -> bool:
        def find(first: int) -> int | None:
            return self._space.find(first, load.steps[-1], load.size)

        if free_from < load.blocked_until:
            return False
        address = find(free_from)
        if address is None:
            # No memory changes hands until this load starts, so the first step with room is known now.
            later = range(free_from + 1, load.steps[0])
            load.blocked_until = later.start + bisect_left(later, True, key=lambda s: find(s) is not None)
            return False
        load.address, load.free_from = address, free_from
        self._space.take(free_from, load.steps[-1], address, load.size)
        return True

    def _start(self, load: Load, position: int) -> None:
        region, size = (
            (INTERNAL, load.source.length)
            if isinstance(load, TableLoad)
            else (self._system.fast_region, load.size)
        )
        self._timeline.wait_for_kernels(position - load.free_from)
        self._timeline.start_dma(CONSTANTS, region, size, _DMA_COMMAND_BYTES)
        self._started[load] = len(self._started)
        self._transfers.before.setdefault(position, []).append(load)
        for step in load.steps:
            self._serving.setdefault(step, []).append(load)

    def _run_kernel(self, position: int) -> None:
        loads = self._serving.pop(position, [])
        newest = max((self._started[load] for load in loads), default=-1)
        if newest >= self._finished:
            left = min(len(self._started) - newest - 1, 1)
            self._timeline.wait_for_dmas(left)
            self._finished = len(self._started) - left
        costs = self._planner.costs[position]
        cost = costs.buffered if any(isinstance(load, WeightLoad) for load in loads) else costs.direct
        self._timeline.start_kernel(cost, self._planner.kernels[position].blockdep, KERNEL_COMMAND_BYTES)
