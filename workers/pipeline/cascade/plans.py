"""Every way worth considering to run a range of a program's nodes, with its memory and its time."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from workers.npu.accelerators import TABLE_MEMORY_SIZE
from workers.npu.commands import Span
from workers.npu.cost.system import CONSTANTS
from workers.npu.rounding import Numbers
from workers.pipeline.cascade.blocks import PLANNING_START_CYCLES, TALLEST_STRIPE
from workers.pipeline.cascade.groups import Extension, Sweep, chain
from workers.pipeline.cascade.pricing import Portion, Pricer, Prices
from workers.pipeline.cascade.rolling import compacted
from workers.pipeline.cascade.storage import TensorStorage, rolling_storage, sites_of, whole_storage
from workers.pipeline.cascade.stripes import StripeConfig
from workers.pipeline.ir.parts import Part, Program

# A striped plan holds a Part's weights in fast memory if that saves this many times the cost of the copy.
HOLD_THRESHOLDS = (float("inf"), 12.0, 2.5, -0.02)
_CONFIGS = [StripeConfig(1, False), StripeConfig(2, False)] + [
    StripeConfig(rows, tapers) for rows in (4, 8) for tapers in (False, True)
]
_CONFIGS += [StripeConfig(2, True), StripeConfig(TALLEST_STRIPE, True)]
_LONGEST_GROUP = 28
_LONG_EXPANSION = 48  # an operator that lowers to more Parts than this, such as a transpose, is left whole
_NEGLIGIBLE_SHARE = 16  # nothing is striped where the live tensors are this many times below the peak's floor


class Plan(Struct, frozen=True, array_like=True):
    """Runs the nodes from `start` to `stop`: interleaved in stripes, or else whole and one by one."""

    start: int
    stop: int
    stripes: StripeConfig | None = None
    hold: int = 0  # of striped plans: an index into HOLD_THRESHOLDS
    slice_depth: int = 0  # of a single whole Part: its weights are buffered this many channels at a time


class Demand(NamedTuple):
    """What a plan asks of the memories, in bytes, and of time, in cycles."""

    start: Numbers
    fast_bytes: Numbers  # for feature maps
    slow_bytes: Numbers  # in an arena that is not the fast memory
    weight_room: Numbers
    cycles: Numbers  # once its weights are there
    constants_port: Numbers
    fetched: Numbers  # by DMA
    fetched_first: Numbers  # before it can start
    fetched_last: Numbers  # which stays in memory until it ends
    cycles_after_last: Numbers


class Planner:
    def __init__(self, pricer: Pricer) -> None:
        self.pricer, self.program, self.system = pricer, pricer.program, pricer.system
        self._expanded = _in_long_expansions(self.program)
        self._whole_bytes = self.program.live_bytes([tensor.size for tensor in self.program.tensors])
        edges = [
            use.end - use.start
            for node in self.program.nodes
            if not isinstance(node, Part)
            for use in node.uses
        ]
        self._negligible = max(edges, default=0) // _NEGLIGIBLE_SHARE
        self._chains: dict[int, list[tuple[StripeConfig, list[Extension]]]] = {}

    def plans(self, saving_from: int) -> Iterator[tuple[int, list[tuple[Plan, Demand]]]]:
        """For each position at which plans end, in order: those plans."""
        costing = _Costing(self.pricer, saving_from)
        for expanded, positions in groupby(range(len(self.program.nodes)), self._expanded.__getitem__):
            if expanded:
                first, *others = positions
                yield first + len(others) + 1, [costing.serial(first, first + len(others) + 1)]
                continue
            for position in positions:
                found = [costing.serial(position, position + 1), *costing.sliced(position)]
                for config, links in self._chains_ending(position + 1):
                    found += costing.striped(position + 1, config, links)
                yield position + 1, found

    def _chains_ending(self, stop: int) -> list[tuple[StripeConfig, list[Extension]]]:
        if stop not in self._chains:
            last = self.program.nodes[stop - 1]
            self._chains[stop] = [
                (config, list(self._useful_links(stop, config)))
                for config in _CONFIGS
                if isinstance(last, Part)
                and last.quantum <= config.rows < last.rows
                and self._whole_bytes[stop - 1] > self._negligible
            ]
        return self._chains[stop]

    def _useful_links(self, stop: int, config: StripeConfig) -> Iterator[Extension]:
        earliest = stop - 1
        while stop - earliest < _LONGEST_GROUP and self._joins_groups(earliest - 1):
            earliest -= 1
        for link in chain(self.program, self.system, stop, config, earliest):
            if link.buffer_bytes * 4 >= self._whole_bytes[link.start : stop].max() * 3:
                return
            yield link

    def _joins_groups(self, position: int) -> bool:
        return isinstance(self.program.nodes[position], Part) and not self._expanded[position]


def _in_long_expansions(program: Program) -> list[bool]:
    flags = []
    for _, group in groupby(program.nodes, lambda node: node.source if isinstance(node, Part) else node):
        nodes = list(group)
        flags += [
            len(nodes) > _LONG_EXPANSION and isinstance(each, Part) and not each.kernel.weights
            for each in nodes
        ]
    return flags


def holds_weights(pricer: Pricer, part: Part, prices: Prices, height: int) -> list[bool]:
    """At each of HOLD_THRESHOLDS."""
    if not pricer.can_buffer(part):
        return [False] * len(HOLD_THRESHOLDS)
    depth = part.kernel.shape.depth
    direct, buffered = (prices.of[Portion(height, depth, each)] for each in (False, True))
    saved = (direct.cycles - buffered.cycles) * part.rows / height
    copying = pricer.slice_bytes(part, depth)[0] / pricer.system.bus_of(CONSTANTS).bandwidth
    return [saved > threshold * copying for threshold in HOLD_THRESHOLDS]


class _Costing:
    """Turns geometry into demands, for one choice of where whole tensors are kept."""

    def __init__(self, pricer: Pricer, saving_from: int) -> None:
        self._pricer, self._program, self._system = pricer, pricer.program, pricer.system
        self._storage = whole_storage(self._program, self._system, saving_from)
        self._slow = [each.region != self._system.fast_region for each in self._storage]
        # By memory, fast then slow: the bytes that are born before each position, and that die before it.
        first, last = (np.array(each) for each in self._program.lifetimes)
        sizes = np.array([each.size for each in self._storage]) * (first <= last)
        count = len(self._program.nodes) + 2
        by_memory = [sizes * (np.array(self._slow) == slow) for slow in (False, True)]
        self._born = [np.bincount(first + 1, each, count).cumsum() for each in by_memory]
        self._dead = [np.bincount(last + 1, each, count).cumsum() for each in by_memory]
        self._striped_costs: dict[tuple[object, ...], np.ndarray] = {}

    def serial(self, start: int, stop: int) -> tuple[Plan, Demand]:
        fast, slow = (
            (born[start + 1 : stop + 1] - dead[start:stop]).max()
            for born, dead in zip(self._born, self._dead, strict=True)
        )
        parts = [node for node in self._program.nodes[start:stop] if isinstance(node, Part)]
        prices = [
            self._prices(part, self._storage).of[Portion(part.rows, part.kernel.shape.depth, False)]
            for part in parts
        ]
        cycles, port = sum(price.cycles for price in prices), sum(price.constants_port for price in prices)
        return Plan(start, stop), Demand(start, fast, slow, 0, cycles, port, 0, 0, 0, 0)

    def sliced(self, position: int) -> Iterator[tuple[Plan, Demand]]:
        part = self._program.nodes[position]
        if not isinstance(part, Part) or not self._pricer.can_buffer(part):
            return
        fast, slow = self._live(position, position + 1)
        total = part.kernel.shape.depth
        for depth in (*self._pricer.slice_depths(part), total):
            sizes = self._pricer.slice_bytes(part, depth)
            price = self._prices(part, self._storage).of[Portion(part.rows, depth, True)]
            count = total / depth
            cycles = price.cycles * count + PLANNING_START_CYCLES * (len(sizes) - count)
            room = max(sizes[::2]) + max(sizes[1::2], default=0)
            fetched = sum(sizes) + self._start_bytes * len(sizes)
            demand = (cycles, price.constants_port * count, fetched, sizes[0], sizes[-1], cycles / len(sizes))
            yield Plan(position, position + 1, slice_depth=depth), Demand(position, fast, slow, room, *demand)

    def striped(
        self, stop: int, config: StripeConfig, links: list[Extension]
    ) -> Iterator[tuple[Plan, Demand]]:
        storage = list(self._storage)
        folded_bytes = [0, 0]
        costs = np.zeros((len(links), len(HOLD_THRESHOLDS), 3))
        tables: dict[Span | None, int] = {}  # the stripes that use each
        for index, link in enumerate(links):
            changed = {link.start}
            for tensor, fold in link.folds.items():
                folded_bytes[self._slow[tensor]] += storage[tensor].size
                whole, storage[tensor] = storage[tensor], rolling_storage(fold, self._system)
                if (whole.region, whole.compact) != (storage[tensor].region, storage[tensor].compact):
                    changed.update(range(link.start, self._program.lifetimes[1][tensor] + 1))
            for position in changed:
                costs[stop - 1 - position] = self._striped_cost(links[stop - 1 - position], storage)
            memory = [
                live - folded for live, folded in zip(self._live(link.start, stop), folded_bytes, strict=True)
            ]
            memory[0] += link.buffer_bytes
            if link.sweep:
                memory[self._slow[link.sweep.source]] -= self._overlap(link.sweep)
            reloading = self._table_reloads(tables, link)
            previous = -1.0
            for hold, (cycles, port, held) in enumerate(costs[: index + 1].sum(axis=0).tolist()):
                if held != previous:
                    demand = (cycles + reloading, port + reloading, held, held, held, cycles)
                    yield (
                        Plan(link.start, stop, config, hold),
                        Demand(link.start, memory[0], memory[1], held, *demand),
                    )
                previous = held

    @property
    def _start_bytes(self) -> float:
        """What the constants' port could have moved while a DMA starts."""
        bus = self._system.bus_of(CONSTANTS)
        return (PLANNING_START_CYCLES + bus.read_latency) * bus.bandwidth

    def _prices(self, part: Part, storage: list[TensorStorage]) -> Prices:
        return self._pricer.prices(part, sites_of(part, storage, self._program, self._system))

    def _live(self, start: int, stop: int) -> tuple[float, float]:
        """The bytes of all tensors that live anywhere in a range."""
        return self._born[0][stop] - self._dead[0][start], self._born[1][stop] - self._dead[1][start]

    def _striped_cost(self, link: Extension, storage: list[TensorStorage]) -> np.ndarray:
        """At each of HOLD_THRESHOLDS: a Part's cycles, its use of the constants' port, the bytes held."""
        part = self._program.nodes[link.start]
        assert isinstance(part, Part)
        placement = [(storage[use.tensor].region, storage[use.tensor].compact) for use in part.uses]
        key = link.start, link.stripes, link.height, *placement
        if key not in self._striped_costs:
            prices, depth = self._prices(part, storage), part.kernel.shape.depth
            count = (part.rows / link.height + link.stripes) / 2  # a short stripe costs more than its share
            rows = []
            for held in holds_weights(self._pricer, part, prices, link.height):
                price = prices.of[Portion(link.height, depth, held)]
                room = self._pricer.slice_bytes(part, depth)[0] if held else 0
                rows.append((price.cycles * count, price.constants_port * count, room))
            self._striped_costs[key] = np.array(rows)
        return self._striped_costs[key]

    def _overlap(self, sweep: Sweep) -> int:
        """The bytes that are saved when the output starts only just far enough below the input."""
        source, target = self._storage[sweep.source], self._storage[sweep.target]
        if source.region != target.region:
            return 0
        consumed = (
            compacted(sweep.consumed, self._program.tensors[sweep.source])
            if source.compact
            else sweep.consumed
        )
        produced = (
            compacted(sweep.produced, self._program.tensors[sweep.target])
            if target.compact
            else sweep.produced
        )
        lead = int((produced - consumed).max(initial=0))
        return source.size + target.size - max(lead + source.size, target.size)

    def _table_reloads(self, tables: dict[Span | None, int], link: Extension) -> float:
        """The cycles to load tables again for every stripe, if SHRAM cannot keep them. Adds to `tables`."""
        part = self._program.nodes[link.start]
        assert isinstance(part, Part)
        tables[part.table] = tables.get(part.table, 0) + link.stripes
        lengths = [(table.length, stripes) for table, stripes in tables.items() if table]
        evicted = self._system.accelerator.tables_share_banks and len(tables) > 1
        if not evicted and sum(length for length, _ in lengths) <= TABLE_MEMORY_SIZE:
            return 0
        bandwidth = self._system.bus_of(CONSTANTS).bandwidth
        return sum((length + self._start_bytes) * stripes for length, stripes in lengths) / bandwidth
