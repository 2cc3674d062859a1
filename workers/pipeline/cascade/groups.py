"""The memory geometry of striped groups of Parts, which does not depend on where whole tensors are kept."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from workers.npu.cost.system import System
from workers.pipeline.cascade.rolling import RollingBuffer, Slots, fold, reached, remaining
from workers.pipeline.cascade.storage import compacts_freely
from workers.pipeline.cascade.stripes import Accesses, Interleaving, StripeConfig, Stripes
from workers.pipeline.ir.parts import Integers, Part, Program


class Sweep(NamedTuple):
    """An output that grows into the bytes of an input as that is consumed."""

    source: int
    target: int
    consumed: Integers  # at each write of the target while the source lives, in the lowering's bytes
    produced: Integers


class Extension(NamedTuple):
    """What one more Part in front makes of a group."""

    start: int  # that Part's position
    stripes: int
    height: int  # of most of them
    folds: dict[int, RollingBuffer]  # of the tensors that now live and die inside the group
    buffer_bytes: int  # for all of the group's folded tensors, at their peak
    sweep: Sweep | None


class Group:
    """Parts that end at `stop` and run interleaved."""

    def __init__(
        self, program: Program, system: System, stop: int, config: StripeConfig, bottom_up: bool = False
    ) -> None:
        self._program, self._system = program, system
        self.start = self._stop = stop
        self.interleaving = Interleaving(config, bottom_up)
        self._touched: set[int] = set()

    def prepend(self) -> tuple[Stripes, dict[int, tuple[Accesses, RollingBuffer]]]:
        """Take in the Part in front. Gives its stripes, and the tensors that can now be folded."""
        self.start -= 1
        program, part = self._program, self._program.nodes[self.start]
        assert isinstance(part, Part)
        run = self.interleaving.prepend(part)
        self._touched.update(use.tensor for use in part.uses)
        first, last = program.lifetimes
        folds = {}
        for tensor in dict.fromkeys(use.tensor for use in part.uses):
            if first[tensor] == self.start and last[tensor] < self._stop:
                self._touched.remove(tensor)
                accesses, buffer = self.accesses(tensor), program.tensors[tensor]
                compact = compacts_freely(buffer, self._system, self._system.fast_region)
                folds[tensor] = accesses, fold(accesses, buffer, compact)
        return run, folds

    def accesses(self, tensor: int) -> Accesses:
        return self.interleaving.accesses(tensor, self._program.tensors[tensor])

    def sweep(self) -> Sweep | None:
        """For a group that runs top-down."""
        pair = overwriting_pair(self._program, self._touched, self.start, self._stop)
        if pair is None:
            return None
        reads, writes = map(self.accesses, pair)
        following = reads.steps.searchsorted(writes.steps)
        count = int(following.searchsorted(len(reads.steps)))
        consumed = remaining(reads.starts, reads.ends)[0][following[:count]]
        return Sweep(*pair, consumed, reached(writes.starts, writes.ends)[1][:count])


def overwriting_pair(program: Program, touched: set[int], start: int, stop: int) -> tuple[int, int] | None:
    """The largest input that dies in a range of nodes, and the largest output that is born there."""
    first, last = program.lifetimes
    inputs = [tensor for tensor in touched if first[tensor] < start and last[tensor] < stop]
    outputs = [tensor for tensor in touched if first[tensor] >= start and last[tensor] >= stop]

    def largest(tensors: list[int]) -> int:
        return max(tensors, key=lambda tensor: (program.tensors[tensor].size, tensor))

    return (largest(inputs), largest(outputs)) if inputs and outputs else None


def chain(
    program: Program, system: System, stop: int, config: StripeConfig, earliest: int
) -> Iterator[Extension]:
    """Ever longer groups that end at `stop`."""
    group = Group(program, system, stop, config)
    steady_bytes = 0
    # A buffer of one slot is empty between its uses, so several can share their bytes.
    fills, drains, sizes = (
        np.empty(0, np.int64),
    ) * 3  # the first two are stripes, whose steps keep changing
    while group.start > earliest:
        run, folds = group.prepend()
        steps = group.interleaving.steps
        for accesses, folded in folds.values():
            if isinstance(folded, Slots) and folded.slots == 1:
                firsts, lasts = (steps.argsort()[each] for each in folded.occupied(accesses))
                fills, drains = np.append(fills, firsts), np.append(drains, lasts)
                sizes = np.append(sizes, np.full(len(firsts), folded.size))
            else:
                steady_bytes += folded.size
        changes = np.bincount(steps[fills], sizes, len(steps) + 1) - np.bincount(
            steps[drains] + 1, sizes, len(steps) + 1
        )
        yield Extension(
            group.start,
            len(run.tops),
            typical_height(run),
            {tensor: folded for tensor, (_, folded) in folds.items()},
            steady_bytes + int(changes.cumsum().max()),
            group.sweep(),
        )


def typical_height(run: Stripes) -> int:
    heights = run.bottoms - run.tops
    return int(np.bincount(heights, heights).argmax())
