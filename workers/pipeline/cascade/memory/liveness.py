"""Which bytes of each buffer hold something that is still needed, at each step."""

from typing import NamedTuple, cast

import numpy as np

from workers.pipeline.cascade.rolling import Slots, reached, remaining
from workers.pipeline.cascade.steps import Step, StepSequence
from workers.pipeline.cascade.storage import TensorStorage
from workers.pipeline.cascade.stripes import Accesses, accesses_of
from workers.pipeline.ir.box import Integers, Range
from workers.pipeline.ir.buffers import Buffer
from workers.pipeline.ir.parts import Node, Part
from workers.pipeline.ir.program import Program

_EMPTY = 1 << 40  # an idle buffer is live from this address down to its negative


class Life(NamedTuple):
    """The live bytes of one buffer, step by step."""

    size: int
    first: int  # a step
    starts: Integers  # for that step and each that follows, counted from the buffer's start
    ends: Integers

    @property
    def stop(self) -> int:
        return self.first + len(self.starts)


def steady_life(first: int, last: int, size: int) -> Life:
    return Life(size, first, np.zeros(last - first + 1, np.int64), np.full(last - first + 1, size))


def tensor_lives(sequence: StepSequence, program: Program) -> dict[int, Life]:
    """The life of each tensor that any step uses."""
    by_node: dict[Node, list[int]] = {}
    for position, step in enumerate(sequence.steps):
        by_node.setdefault(step.part if isinstance(step, Step) else step, []).append(position)
    touches: dict[int, list[Integers]] = {}
    for node, positions in by_node.items():
        for use, rows in zip(node.uses, _rows_touched(node, positions, sequence, program), strict=True):
            touches.setdefault(use.tensor, []).append(np.array((positions, *rows)))
    lives = {}
    for tensor, entries in touches.items():
        steps, starts, stops = np.concatenate(entries, axis=1)
        buffer = program.tensors[tensor]
        lives[tensor] = _life(
            accesses_of(steps, Range(starts, stops), buffer), buffer, sequence.storage[tensor]
        )
    return lives


def _rows_touched(node: Node, positions: list[int], sequence: StepSequence, program: Program) -> list[Range]:
    """For each of a node's uses, the rows of the tensor that are touched at each of the node's steps."""
    if not isinstance(node, Part):
        return [Range([use.start], [use.end]) for use in node.uses]
    steps = cast(list[Step], [sequence.steps[position] for position in positions])
    tops, bottoms = np.array([step.box.rows for step in steps]).T
    firsts, lasts = tops // node.quantum, (bottoms - 1) // node.quantum
    return [Range(box.rows.start[firsts], box.rows.stop[lasts]) for box in program.touched_by_quanta(node)]


def _life(accesses: Accesses, buffer: Buffer, storage: TensorStorage) -> Life:
    steps, starts, ends = accesses
    first, rolling = int(steps[0]), storage.rolling
    if isinstance(rolling, Slots) and rolling.slots == 1:
        starts, ends = rolling.pieces, rolling.pieces + 1
    elif rolling:
        return steady_life(first, int(steps[-1]), storage.size)
    elif storage.compact:
        starts, ends = buffer.compacted(starts), buffer.compacted(ends)
    every_step = np.arange(first, steps[-1] + 1)
    before, after = steps.searchsorted(every_step, "right") - 1, steps.searchsorted(every_step)
    (past_low, past_high), (future_low, future_high) = reached(starts, ends), remaining(starts, ends)
    low, high = (
        np.maximum(past_low[before], future_low[after]),
        np.minimum(past_high[before], future_high[after]),
    )
    idle = low >= high
    if rolling:
        low, high = np.zeros_like(low), np.full_like(high, storage.size)
    return Life(storage.size, first, np.where(idle, _EMPTY, low), np.where(idle, -_EMPTY, high))
