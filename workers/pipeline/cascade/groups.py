"""The memory geometry of striped groups of Parts, which does not depend on where whole tensors are kept."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from workers.npu.cost.system import System
from workers.pipeline.cascade.rolling import RollingBuffer, Slots, reached, remaining, rolling_buffer
from workers.pipeline.cascade.storage import compacts_freely
from workers.pipeline.cascade.stripes import Accesses, Interleaving, StripeConfig, Stripes
from workers.pipeline.ir.box import Integers
from workers.pipeline.ir.parts import Part
from workers.pipeline.ir.program import Program


class Overwrite(NamedTuple):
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
    rolling: dict[int, RollingBuffer]  # for the tensors that now live and die inside the group
    buffer_bytes: int  # of all the group's rolling buffers, at their peak
    overwrite: Overwrite | None


class Group:
    """Parts that end at `stop` and run interleaved."""

    def __init__(
        self, program: Program, system: System, stop: int, config: StripeConfig, bottom_up: bool = False
    ) -> None:
        self._program, self._system = program, system
        self.start = self._stop = stop
        self.interleaving = Interleaving(program, config, bottom_up)
        self._touched: set[int] = set()

    def prepend(self) -> tuple[Stripes, dict[int, tuple[Accesses, RollingBuffer]]]:
        """Take in the Part in front. Gives its stripes, and the tensors that can now roll."""
        self.start -= 1
        program, part = self._program, self._program.nodes[self.start]
        assert isinstance(part, Part)
        stripes = self.interleaving.prepend(part)
        first, last = program.lifetimes
        rolling = {}
        for tensor in dict.fromkeys(use.tensor for use in part.uses):
            self._touched.add(tensor)
            if first[tensor] == self.start and last[tensor] < self._stop:
                self._touched.remove(tensor)
                accesses, buffer = self.interleaving.accesses(tensor), program.tensors[tensor]
                compact = compacts_freely(buffer, self._system, self._system.fast_region)
                rolling[tensor] = accesses, rolling_buffer(accesses, buffer, compact)
        return stripes, rolling

    def overwrite(self) -> Overwrite | None:
        """How the group's output may take the place of its input, if it runs top-down."""
        pair = overwriting_pair(self._program, self._touched, self.start, self._stop)
        if pair is None:
            return None
        reads, writes = map(self.interleaving.accesses, pair)
        following = reads.steps.searchsorted(writes.steps)
        count = int(following.searchsorted(len(reads.steps)))
        consumed = remaining(reads.starts, reads.ends)[0][following[:count]]
        return Overwrite(*pair, consumed, reached(writes.starts, writes.ends)[1][:count])


def overwriting_pair(program: Program, touched: set[int], start: int, stop: int) -> tuple[int, int] | None:
    """The largest input that dies in a range of nodes, and the largest output that is born there."""
    first, last = program.lifetimes
    inputs = [tensor for tensor in touched if first[tensor] < start and last[tensor] < stop]
    outputs = [tensor for tensor in touched if first[tensor] >= start and last[tensor] >= stop]

    def largest(tensors: list[int]) -> int:
        return max(tensors, key=lambda tensor: (program.tensors[tensor].size, tensor))

    return (largest(inputs), largest(outputs)) if inputs and outputs else None


def extensions(
    program: Program, system: System, stop: int, config: StripeConfig, earliest: int
) -> Iterator[Extension]:
    """Ever longer groups that end at `stop`."""
    group = Group(program, system, stop, config)
    steady_bytes = 0
    # A buffer of one slot is empty between its uses, so several can share their bytes. Each stay in one is
    # kept as its size and the places of the stripes that fill and drain it, whose steps keep changing.
    fills = drains = sizes = np.empty(0, np.int64)
    while group.start > earliest:
        stripes, rolling = group.prepend()
        steps = group.interleaving.steps
        for accesses, buffer in rolling.values():
            if isinstance(buffer, Slots) and buffer.slots == 1:
                places, (firsts, lasts) = steps.argsort(), buffer.occupied(accesses)
                fills, drains = (
                    np.concatenate((fills, places[firsts])),
                    np.concatenate((drains, places[lasts])),
                )
                sizes = np.concatenate((sizes, np.full(len(firsts), buffer.size)))
            else:
                steady_bytes += buffer.size
        changes = np.bincount(steps[fills], sizes, len(steps) + 1)
        changes -= np.bincount(steps[drains] + 1, sizes, len(steps) + 1)
        yield Extension(
            group.start,
            len(stripes.boxes.rows.start),
            stripes.typical_height,
            {tensor: buffer for tensor, (_, buffer) in rolling.items()},
            steady_bytes + int(changes.cumsum().max()),
            group.overwrite(),
        )
