"""Plans, and what each asks of the memories and of time."""

from collections.abc import Iterable, Iterator
from operator import add
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from workers.npu.accelerators import TABLE_MEMORY_SIZE
from workers.npu.commands import CONSTANTS, Span
from workers.npu.rounding import Numbers
from workers.pipeline.cascade.groups import Extension, Overwrite
from workers.pipeline.cascade.pricing import Portion, Pricer
from workers.pipeline.cascade.storage import TensorStorage, rolling_storage, whole_storage
from workers.pipeline.cascade.stripes import StripeConfig
from workers.pipeline.ir.parts import Node, Part


class Plan(Struct, frozen=True, array_like=True, gc=False):
    """Runs the nodes from `start` to `stop`: interleaved in stripes, as a chain, or whole and one by one."""

    start: int
    stop: int
    stripes: StripeConfig | None = None
    hold: int = 0  # of a striped plan: an index into `SearchOptions.hold_thresholds`
    slice_depth: int = (
        0  # of a single whole Part or chain: its weights are buffered this many channels at a time
    )
    chained: bool = False

    def nodes(self, pricer: Pricer) -> list[Node]:
        """What the plan runs. A chain is one Part."""
        return (
            [pricer.chains[self.start, self.stop]]
            if self.chained
            else pricer.program.nodes[self.start : self.stop]
        )


class Demand(NamedTuple):
    """What a plan asks of the memories, in bytes, and of time, in cycles."""

    fast_bytes: Numbers  # for feature maps
    slow_bytes: Numbers  # in an arena that is not the fast memory
    weight_room: Numbers
    cycles: Numbers  # once its weights are there
    constants_port: Numbers
    fetched: Numbers = 0  # by DMA
    fetched_first: Numbers = 0  # before it can start
    fetched_last: Numbers = 0  # which stays in memory until it ends
    cycles_after_last: Numbers = 0


class DemandModel:
    """Turns the geometry of plans into demands, for one choice of where whole tensors are kept."""

    def __init__(self, pricer: Pricer, saving_from: int) -> None:
        self._pricer, self._program, self._system = pricer, pricer.program, pricer.system
        self._options = pricer.options
        self._storage = whole_storage(self._program, self._system, saving_from)
        self._slow = [each.region != self._system.fast_region for each in self._storage]
        # By memory, fast then slow: the bytes that are born before each position, and that die before it.
        changes = np.zeros((2, 2, len(self._program.nodes) + 2))
        for tensor, presence in self._program.presences.items():
            for kind, events in enumerate(presence):
                for position, share in events:
                    changes[kind, int(self._slow[tensor]), position + 1] += share * self._storage[tensor].size
        self._born, self._dead = changes.cumsum(axis=2).round().tolist()
        self._striped_costs: dict[tuple[object, ...], list[float]] = {}
        # What the constants' port could have moved while a DMA starts.
        self._start_bytes = (
            self._options.start_cycles + self._system.bus_of(CONSTANTS).read_latency
        ) * pricer.dma_rate

    def serial(self, plan: Plan) -> tuple[Plan, Demand]:
        """A plan that runs its nodes whole, with their weights where they lie."""
        fast, slow = self._whole_bytes(plan)
        parts = [node for node in plan.nodes(self._pricer) if isinstance(node, Part)]
        prices = [
            self._pricer.prices(part, self._storage).of[Portion(part.rows, part.depth, False)]
            for part in parts
        ]
        cycles, port = sum(price.cycles for price in prices), sum(price.constants_port for price in prices)
        return plan, Demand(fast, slow, 0, cycles, port)

    def sliced(self, plan: Plan) -> Iterator[tuple[Plan, Demand]]:
        """The variants of a plan of one Part that stream its weights through two buffers, slice by slice."""
        (part,) = plan.nodes(self._pricer)
        if not isinstance(part, Part) or not self._pricer.can_buffer(part):
            return
        fast, slow = self._whole_bytes(plan)
        prices = self._pricer.prices(part, self._storage)
        for depth in (*self._pricer.slice_depths(part), part.depth):
            sizes, price = self._pricer.slice_bytes(part, depth), prices.of[Portion(part.rows, depth, True)]
            count = part.depth / depth
            cycles = price.cycles * count + self._options.start_cycles * (len(sizes) - count)
            room = max(sizes[::2]) + max(sizes[1::2], default=0)
            fetched = sum(sizes) + self._start_bytes * len(sizes)
            demand = (cycles, price.constants_port * count, fetched, sizes[0], sizes[-1], cycles / len(sizes))
            yield replace(plan, slice_depth=depth), Demand(fast, slow, room, *demand)

    def striped(
        self, stop: int, config: StripeConfig, group: list[Extension]
    ) -> Iterator[tuple[Plan, Demand]]:
        """The plans for each length of a group, with more and more of the weights held."""
        storage = list(self._storage)
        rolled_bytes = [0, 0]
        # For each length of the group, the sum of `_striped_cost` over its Parts.
        totals = [[0.0] * 4 * len(self._options.hold_thresholds)]
        tables: dict[Span | None, int] = {}  # the stripes that use each
        for extension in group:
            start = last_changed = extension.start
            for tensor, buffer in extension.rolling.items():
                rolled_bytes[self._slow[tensor]] += storage[tensor].size
                whole, storage[tensor] = storage[tensor], rolling_storage(buffer, self._system)
                if (whole.region, whole.compact) != (storage[tensor].region, storage[tensor].compact):
                    last_changed = max(last_changed, self._program.lifetimes[1][tensor])
            del totals[stop - last_changed :]
            for each in group[len(totals) - 1 : stop - start]:
                totals.append(list(map(add, totals[-1], self._striped_cost(each, storage))))
            fast, slow = self._live(start, stop)
            memory = [fast - rolled_bytes[0] + extension.buffer_bytes, slow - rolled_bytes[1]]
            if extension.overwrite:
                memory[self._slow[extension.overwrite.source]] -= self._overlap(
                    extension.overwrite, start, stop
                )
            reloading = self._table_reloads(tables, extension)
            previous = -1.0
            for hold in range(len(self._options.hold_thresholds)):
                cycles, port, held, fetched = totals[-1][4 * hold : 4 * hold + 4]
                if held != previous:
                    times = cycles + reloading, port + reloading
                    demand = Demand(memory[0], memory[1], held, *times, fetched, held, held, cycles)
                    yield Plan(start, stop, config, hold), demand
                previous = held

    def _whole_bytes(self, plan: Plan) -> Iterable[float]:
        """The peak of a plan that is not striped: in fast memory, and in slow."""
        if not plan.chained:
            each_node = (self._live(each, each + 1) for each in range(plan.start, plan.stop))
            return map(max, zip(*each_node, strict=True))
        memory, (first, last) = list(self._live(plan.start, plan.stop)), self._program.lifetimes
        used = {use.tensor for node in self._program.nodes[plan.start : plan.stop] for use in node.uses}
        for tensor in used.difference(self._pricer.chains[plan.start, plan.stop].tensors):
            if first[tensor] >= plan.start and last[tensor] < plan.stop:
                memory[self._slow[tensor]] -= self._storage[tensor].size
        return memory

    def _live(self, start: int, stop: int) -> tuple[float, float]:
        """The bytes of all tensors that live anywhere in a range of nodes: in fast memory, and in slow."""
        return self._born[0][stop] - self._dead[0][start], self._born[1][stop] - self._dead[1][start]

    def _striped_cost(self, extension: Extension, storage: list[TensorStorage]) -> list[float]:
        """At each hold threshold in turn: a Part's cycles, constants' port, weight room and bytes fetched."""
        part, height = self._program.nodes[extension.start], extension.height
        assert isinstance(part, Part)
        placement = [(storage[use.tensor].region, storage[use.tensor].compact) for use in part.uses]
        key = extension.start, extension.stripes, height, *placement
        if key not in self._striped_costs:
            prices = self._pricer.prices(part, storage)
            count = (part.rows / height + extension.stripes) / 2  # a short stripe costs more than its share
            costs = self._striped_costs[key] = []
            for held in self._pricer.holds_weights(part, prices, height):
                price = prices.of[Portion(height, part.depth, held)]
                room = self._pricer.slice_bytes(part, part.depth)[0] if held else 0
                costs += (
                    price.cycles * count,
                    price.constants_port * count,
                    room,
                    room + self._start_bytes * held,
                )
        return self._striped_costs[key]

    def _overlap(self, overwrite: Overwrite, start: int, stop: int) -> float:
        """The bytes that are saved when the output starts only just far enough below the input."""
        source, target = self._storage[overwrite.source], self._storage[overwrite.target]
        if source.region != target.region:
            return 0
        buffers, consumed, produced = self._program.tensors, overwrite.consumed, overwrite.produced
        consumed = buffers[overwrite.source].compacted(consumed) if source.compact else consumed
        produced = buffers[overwrite.target].compacted(produced) if target.compact else produced
        lead = int((produced - consumed).max(initial=0))
        saved = source.size + target.size - max(lead + source.size, target.size)
        # Rows that are not there have been left out already.
        presences, pair = self._program.presences, (overwrite.source, overwrite.target)
        absent = sum(presences[each].absent(start, stop) * self._storage[each].size for each in pair)
        return max(saved - round(absent), 0)

    def _table_reloads(self, tables: dict[Span | None, int], extension: Extension) -> float:
        """The cycles to load tables again for every stripe, if the NPU cannot keep them. Adds to `tables`."""
        part = self._program.nodes[extension.start]
        assert isinstance(part, Part)
        tables[part.table] = tables.get(part.table, 0) + extension.stripes
        lengths = [(table.length, stripes) for table, stripes in tables.items() if table]
        evicted = self._system.accelerator.tables_share_banks and len(tables) > 1
        if not lengths or (not evicted and sum(length for length, _ in lengths) <= TABLE_MEMORY_SIZE):
            return 0
        return (
            sum((length + self._start_bytes) * stripes for length, stripes in lengths) / self._pricer.dma_rate
        )
