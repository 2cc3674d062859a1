"""When each DMA starts and where it goes: weights are fetched as far ahead as free memory allows."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
from msgspec.structs import replace

from workers.npu.commands import CONSTANTS, INTERNAL, Dma, Span
from workers.npu.cost.kernels import Cost, kernel_costs
from workers.npu.cost.timeline import Timeline
from workers.pipeline.cascade.blocks import contention
from workers.pipeline.cascade.kernels import copies_of, kernels_of
from workers.pipeline.cascade.memory.memory_map import MemoryMap
from workers.pipeline.cascade.pricing import Pricer
from workers.pipeline.cascade.steps import Step, StepSequence
from workers.pipeline.cascade.transfers.free_space import FreeSpace
from workers.pipeline.cascade.transfers.tables import TableLoad, table_loads
from workers.pipeline.cascade.transfers.weight_loads import WeightLoad, weight_loads
from workers.pipeline.cascade.weights import WeightSlice
from workers.pipeline.ir.parts import Barrier, Copy, Part, views_of

Load = WeightLoad | TableLoad


@dataclass
class Transfers:
    """The DMAs of a schedule, and the cycles that it then takes."""

    before: dict[int, list[Load]] = field(default_factory=dict)  # by the step whose kernel they precede
    cycles: float = 0
    fast_bytes: int = 0  # all of the fast memory that is used, feature maps included
    resident: Collection[WeightSlice] = ()  # which need no DMA, and lie above that
    kernel_ends: list[float] = field(default_factory=list)

    def weight_loads(self) -> list[WeightLoad]:
        return [load for loads in self.before.values() for load in loads if isinstance(load, WeightLoad)]


class TransferPlanner:
    """Plays a schedule on the cost model's timeline, and starts a DMA whenever that would hold nothing up."""

    def __init__(
        self,
        sequence: StepSequence,
        memory: MemoryMap,
        size_of: Callable[[Part, WeightSlice], int],
        pricer: Pricer,
    ) -> None:
        self.sequence, self.memory, self.system, self.options = (
            sequence,
            memory,
            pricer.system,
            pricer.options,
        )
        system, self.dma_rate = pricer.system, pricer.dma_rate
        steps = {position: step for position, step in enumerate(sequence.steps) if isinstance(step, Step)}
        weighted = {position: step for position, step in steps.items() if step.weights}
        owners = {step.weights: step.part for step in steps.values() if step.weights}
        self.sizes = {weights: size_of(part, weights) for weights, part in owners.items()}
        self.load_count = len(weighted)
        self.kernels = kernels_of(sequence, memory.tensor_addresses, pricer.program, system)
        self.copies = copies_of(sequence, memory.tensor_addresses)
        self.occupancy = memory.occupancy(system.fast_region)
        self.homes = memory.reservation_addresses(system.fast_region)
        self.tables = table_loads(sequence.steps, system.accelerator)
        # By step: its cost with its weights where they lie and in fast memory, and what the copy saves.
        self.direct = self._costs(steps, CONSTANTS, pricer)
        self.buffered = self.direct | self._costs(weighted, system.fast_region, pricer)
        direct = Cost(*np.array([self.direct[each] for each in weighted]).reshape(-1, len(Cost._fields)).T)
        port = direct.port1 if system.port_of(CONSTANTS) else direct.port0
        crowded = (direct.body + contention(direct.body, port, self.options)).tolist()
        self.savings = {
            each: body - self.buffered[each].body for each, body in zip(weighted, crowded, strict=True)
        }
        bodies = (self.buffered[each].body if each in steps else 0 for each in range(len(sequence.steps)))
        self.busy_before = [0, *accumulate(bodies)]

    def plan(
        self, capacity: int, from_top: bool = False, resident: Collection[WeightSlice] = ()
    ) -> Transfers:
        capacity = max(capacity, self.memory.sizes[self.system.fast_region])
        return _Playback(self, capacity, from_top, resident).run()

    def _costs(self, steps: dict[int, Step], region: int, pricer: Pricer) -> dict[int, Cost]:
        """The cost of each step with its weights in that region. Addresses do not change it."""
        keys, unknown = {}, {}
        for position, step in steps.items():
            chain, size = self.kernels[position], self.sizes[step.weights] if step.weights else 0
            layouts = [(view.region, view.bricked) for view in views_of(chain)]
            kernel = chain[0]
            key = keys[position] = step.part, kernel.shape, kernel.window, step.block, region, size, *layouts
            if key not in pricer.step_costs and key not in unknown:
                if step.weights:
                    scales = kernel.scales if step.part.scales_apart else (Span(region, 0, 0),)
                    kernel = replace(kernel, weights=(Span(region, 0, size),), scales=scales)
                unknown[key] = [kernel, *chain[1:]]
        costs = kernel_costs([kernel for chain in unknown.values() for kernel in chain], self.system)
        firsts = accumulate(map(len, unknown.values()), initial=0)  # a chain's first kernel bears its cost
        pricer.step_costs.update((key, costs[first]) for key, first in zip(unknown, firsts, strict=False))
        return {position: pricer.step_costs[key] for position, key in keys.items()}


class _Playback:
    def __init__(
        self, planner: TransferPlanner, capacity: int, from_top: bool, resident: Collection[WeightSlice]
    ) -> None:
        self._planner, self._system, self._steps = planner, planner.system, planner.sequence.steps
        self._options = planner.options
        self._timeline = Timeline(planner.system)
        self._space = FreeSpace(planner.occupancy, capacity, 2 * planner.load_count, from_top)
        self._transfers = Transfers(resident=resident, kernel_ends=self._timeline.kernel_ends)
        self._started: dict[Load, int] = {}  # each load's place in the DMA queue
        self._finished = 0  # how many a wait has covered
        self._serving: dict[int, list[Load]] = {}  # by step
        self._stream_end = 0
        self._tables = deque(planner.tables)
        self._weights: deque[WeightLoad] = deque()
        if self._system.buffers_weights:
            self._weights += weight_loads(
                planner.sequence, planner.homes, planner.sizes, self._space, resident
            )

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
            if isinstance(step, Copy):
                self._run_copy(self._planner.copies[position])
                continue
            self._start_what_is_due(position)
            self._run_kernel(position)
            self._start_ahead(position + 1)
        ends = [load.address + load.size for load in self._transfers.weight_loads()]
        self._transfers.cycles = self._timeline.now
        self._transfers.fast_bytes = max([int(self._planner.occupancy.end.max(initial=0)), *ends])
        return self._transfers

    def _start_what_is_due(self, position: int) -> None:
        if self._tables and self._tables[0].steps[0] == position:
            self._start(self._tables.popleft(), position)
        is_due = self._weights and self._weights[0].steps[0] == position
        if is_due and not self._try_weights(position, (position - 2, position - 1, position)):
            self._weights.popleft()  # the kernel reads them where they are

    def _start_ahead(self, position: int) -> None:
        """Start later loads before the kernel at `position`, while the constants' port has time to spare."""
        horizon = min(self._stream_end, position + self._options.furthest_prefetch)
        while self._timeline.has_idle_port:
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
        if load.saved is None:
            load.saved = sum(planner.savings[step] for step in load.steps)
        lead = (
            planner.busy_before[load.steps[0]] - planner.busy_before[position] + self._timeline.kernel_backlog
        )
        copying = self._timeline.dma_backlog + load.size / planner.dma_rate
        return load.saved + lead > copying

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
        self._timeline.start_dma(CONSTANTS, region, size, self._options.dma_command_bytes)
        self._started[load] = len(self._started)
        self._transfers.before.setdefault(position, []).append(load)
        for step in load.steps:
            self._serving.setdefault(step, []).append(load)

    def _run_copy(self, dma: Dma) -> None:
        """A Copy is taken to wait for the kernel before it, and to hold up the one after."""
        runs, regions = dma.counts[0] * dma.counts[1], (dma.source.region, dma.destination.region)
        self._timeline.wait_for_kernels(0)
        self._timeline.start_dma(*regions, runs * dma.length, self._options.dma_command_bytes, runs)
        self._timeline.wait_for_dmas(0)
        self._finished = len(self._started)

    def _run_kernel(self, position: int) -> None:
        loads = self._serving.pop(position, [])
        newest = max((self._started[load] for load in loads), default=-1)
        if newest >= self._finished:
            left = min(len(self._started) - newest - 1, 1)
            self._timeline.wait_for_dmas(left)
            self._finished = len(self._started) - left
        step = self._steps[position]
        is_resident = isinstance(step, Step) and step.weights in self._transfers.resident
        buffered = is_resident or any(isinstance(load, WeightLoad) for load in loads)
        cost = (self._planner.buffered if buffered else self._planner.direct)[position]
        chain = self._planner.kernels[position]
        self._timeline.start_kernel(cost, chain[0].blockdep, self._options.kernel_command_bytes * len(chain))
