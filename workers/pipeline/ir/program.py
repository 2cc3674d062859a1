"""A lifted network: its nodes in running order, and the tensors between them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from workers.npu.accelerators import Accelerator
from workers.pipeline.ir.box import Box, Integers
from workers.pipeline.ir.buffers import Buffer
from workers.pipeline.ir.parts import Barrier, Node, Part, Use
from workers.pipeline.ir.pieces import Presence, presences_of


class Alias(NamedTuple):
    """Where a tensor of the compiled file lies."""

    tensor: int
    offset: int


@dataclass(frozen=True, eq=False)
class Program:
    accelerator: Accelerator
    nodes: list[Node]  # in running order, from one Barrier to another
    tensors: list[Buffer]
    constants: bytes
    aliases: dict[int, Alias]  # by position among the tensors of the Image's model
    _quanta: dict[Part, list[Box]] = field(default_factory=dict, init=False)

    @cached_property
    def lifetimes(self) -> tuple[list[int], list[int]]:
        """For each tensor, the first node that uses it and the last. They cross if none does."""
        first, last = [len(self.nodes)] * len(self.tensors), [-1] * len(self.tensors)
        for position, node in enumerate(self.nodes):
            for use in node.uses:
                first[use.tensor], last[use.tensor] = min(first[use.tensor], position), position
        return first, last

    @cached_property
    def presences(self) -> dict[int, Presence]:
        return presences_of(self.nodes, self.tensors)

    @cached_property
    def pinned(self) -> list[bool]:
        """Whether each tensor meets a Barrier, or outlives one, and so must lie in the arena."""
        barriers = np.cumsum([0] + [isinstance(node, Barrier) for node in self.nodes])
        return [
            bool(barriers[last + 1] > barriers[first]) for first, last in zip(*self.lifetimes, strict=True)
        ]

    @cached_property
    def largest_edge(self) -> int:
        """The bytes of the largest tensor that the CPU sees, which are a floor on the arena."""
        uses = (use for node in self.nodes if isinstance(node, Barrier) for use in node.uses)
        return max((use.end - use.start for use in uses), default=0)

    def live_bytes(self) -> Integers:
        """The bytes that are live at each node, with every tensor held whole."""
        changes = np.zeros(len(self.nodes) + 1, np.int64)
        for buffer, first, last in zip(self.tensors, *self.lifetimes, strict=True):
            if first <= last:
                changes[first] += buffer.size
                changes[last + 1] -= buffer.size
        return changes.cumsum()[:-1]

    def keeping(self, sizes: dict[int, int]) -> "Program":
        """The program in which these tensors of the Image, by position and size, are needed to the end."""
        *nodes, end = self.nodes
        places = (
            (self.aliases[position], size) for position, size in sizes.items() if position in self.aliases
        )
        kept = (Use(tensor, False, offset, offset + size) for (tensor, offset), size in places)
        return replace(self, nodes=[*nodes, Barrier((*end.uses, *kept))])

    def parts(self) -> list[Part]:
        return [node for node in self.nodes if isinstance(node, Part)]

    def operators(self) -> Iterator[list[Node]]:
        """The nodes in runs: the Parts of one operator of the source, or any other node alone."""
        runs = groupby(self.nodes, lambda node: node.source if isinstance(node, Part) else node)
        return (list(nodes) for _, nodes in runs)

    def touched(self, part: Part, box: Box) -> list[Box]:
        """For each of a Part's uses, the box of the tensor that it touches to compute that box."""
        return [
            self.tensors[part.tensors[slot]].locate(part.views[slot], part.needs(slot, box))
            for slot in part.slots
        ]

    def touched_by_quanta(self, part: Part) -> list[Box]:
        """The boxes that `touched` gives for a Part's thinnest stripes, as arrays from the top down."""
        if part not in self._quanta:
            tops = np.arange(0, part.rows, part.quantum)
            stripes = part.box.with_rows(tops, np.minimum(tops + part.quantum, part.rows))
            self._quanta[part] = self.touched(part, stripes)
        return self._quanta[part]
