"""Every way worth considering to run a range of a program's nodes."""

from collections.abc import Iterator
from itertools import groupby

from workers.npu.commands import CACHE
from workers.pipeline.cascade.demands import Demand, DemandModel, Plan
from workers.pipeline.cascade.groups import Extension, extensions
from workers.pipeline.cascade.pricing import Pricer
from workers.pipeline.cascade.storage import NO_SAVING, crossing_bytes
from workers.pipeline.cascade.stripes import StripeConfig
from workers.pipeline.ir.parts import Node, Part


class Planner:
    def __init__(self, pricer: Pricer) -> None:
        self.pricer, self._program, self._options = pricer, pricer.program, pricer.options
        # Whether each node is in a run that is not planned apart: the many Parts of a single operator, or
        # those that add up one result in the accumulators.
        self._expanded = [
            isinstance(node, Part)
            and (
                node.shares_accumulators
                or (len(nodes) > self._longest_run(nodes[0]) and not node.kernel.weights)
            )
            for nodes in self._program.operators()
            for node in nodes
        ]
        self._whole_bytes: list[int] = self._program.live_bytes().tolist()
        self._has_cache = pricer.system.fast_region == CACHE
        share = self._options.cache_negligible_share if self._has_cache else self._options.negligible_share
        self._negligible = self._program.largest_edge // share
        self._crossing = [crossing_bytes(self._program, pricer.system, each) for each in (NO_SAVING, 0)]
        self._chains: dict[int, list[Plan]] = {}  # by their stop
        for start, stop in pricer.chains:
            if not any(self._expanded[start:stop]):
                self._chains.setdefault(stop, []).append(Plan(start, stop, chained=True))
        self._groups: dict[int, list[tuple[StripeConfig, list[Extension]]]] = {}

    def _longest_run(self, first: Node) -> int:
        multiplies = isinstance(first, Part) and first.kernel.mode == "MUL"
        return self._options.long_product if multiplies else self._options.long_expansion

    def plans(self, saving_from: int) -> Iterator[tuple[int, list[tuple[Plan, Demand]]]]:
        """For each position at which plans end, in order: those plans."""
        demands = DemandModel(self.pricer, saving_from)
        for expanded, positions in groupby(range(len(self._program.nodes)), self._expanded.__getitem__):
            if expanded:
                first, *others = positions
                yield first + len(others) + 1, [demands.serial(Plan(first, first + len(others) + 1))]
                continue
            for position in positions:
                found: list[tuple[Plan, Demand]] = []
                for whole in (Plan(position, position + 1), *self._chains.get(position + 1, ())):
                    found += demands.serial(whole), *demands.sliced(whole)
                for config, group in self._groups_ending(position + 1):
                    found += demands.striped(position + 1, config, group)
                yield position + 1, found

    def _groups_ending(self, stop: int) -> list[tuple[StripeConfig, list[Extension]]]:
        if stop not in self._groups:
            last = self._program.nodes[stop - 1]
            self._groups[stop] = [
                (config, list(self._useful_extensions(stop, config, stop - 1 - last.gathers)))
                for config in self._options.stripe_configs
                if isinstance(last, Part)
                and (
                    not config.tapers
                    if last.gathers
                    else last.quantum <= config.rows * last.grain < last.rows
                )
                and self._whole_bytes[stop - 1 - last.gathers] > self._negligible
            ]
        return self._groups[stop]

    def _useful_extensions(self, stop: int, config: StripeConfig, tail: int) -> Iterator[Extension]:
        """The Parts from `tail` on count as one."""
        earliest = tail
        while tail + 1 - earliest < self._options.longest_group and self._joins_groups(earliest - 1):
            earliest -= 1
        for extension in extensions(self._program, self.pricer.system, stop, config, earliest):
            whole_bytes = max(self._whole_bytes[min(extension.start, tail) : stop])
            if extension.buffer_bytes >= whole_bytes * self._options.useful_buffer_share:
                return
            yield extension
            if extension.start <= tail and self._is_cheap_cut(extension.start, stop):
                return

    def _is_cheap_cut(self, position: int, stop: int) -> bool:
        """Whether two groups that meet here need no more than one that runs through it to `stop`.

        With a dedicated cache, what crosses the cut might have to leave it.
        """
        # Of a concatenation, only the piece that the group writes need be there at its end.
        output = self._program.nodes[stop - 1].uses[-1:]
        if any(2 * (use.end - use.start) < self._program.tensors[use.tensor].size for use in output):
            return False
        return not self._has_cache and all(
            each[position] <= max(each[stop] * self._options.cheap_cut_share, self._negligible)
            for each in self._crossing
        )

    def _joins_groups(self, position: int) -> bool:
        return isinstance(self._program.nodes[position], Part) and not self._expanded[position]
