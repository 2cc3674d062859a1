"""Which bytes of each buffer hold something that is still needed, at each step."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from workers.pipeline.cascade.rolling import Slots, compacted, reached, remaining
from workers.pipeline.cascade.steps import Step, StepSequence
from workers.pipeline.cascade.storage import TensorStorage
from workers.pipeline.cascade.stripes import Accesses, in_order
from workers.pipeline.ir.parts import Barrier, Buffer, Integers, Program

_EMPTY = 1 << 40  # an idle buffer is live from this address down to its negative


class Life(NamedTuple):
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
    """Of the tensors that any step uses."""
    touched: dict[int, list[tuple[int, int, int]]] = {}
    for position, step in enumerate(sequence.steps):
        for tensor, start, end in _bytes_touched(step):
            touched.setdefault(tensor, []).append((position, start, end))
    lives = {}
    for tensor, entries in touched.items():
        buffer = program.tensors[tensor]
        steps, starts, ends = np.array(entries).T
        lives[tensor] = _life(in_order(steps, starts, ends, buffer), buffer, sequence.storage[tensor])
    return lives


def _bytes_touched(step: Step | Barrier) -> Iterator[tuple[int, int, int]]:
    if isinstance(step, Barrier) or step.bottom - step.top == step.part.rows:
        uses = step.uses if isinstance(step, Barrier) else step.part.uses
        yield from ((use.tensor, use.start, use.end) for use in uses)
        return
    part = step.part
    for use, (starts, ends) in zip(part.uses, part.quantum_bytes, strict=True):
        yield use.tensor, starts[step.top // part.quantum], ends[(step.bottom - 1) // part.quantum]


def _life(accesses: Accesses, buffer: Buffer, storage: TensorStorage) -> Life:
    steps, starts, ends = accesses
    first, fold = int(steps[0]), storage.fold
    if isinstance(fold, Slots) and fold.slots == 1:
        starts, ends = fold.pieces, fold.pieces + 1
    elif fold:
        return steady_life(first, int(steps[-1]), storage.size)
    elif storage.compact:
        starts, ends = compacted(starts, buffer), compacted(ends, buffer)
    every_step = np.arange(first, steps[-1] + 1)
    before, after = steps.searchsorted(every_step, "right") - 1, steps.searchsorted(every_step)
    (past_low, past_high), (future_low, future_high) = reached(starts, ends), remaining(starts, ends)
    low, high = (
        np.maximum(past_low[before], future_low[after]),
        np.minimum(past_high[before], future_high[after]),
    )
    idle = low >= high
    if fold:
        low, high = np.zeros_like(low), np.full_like(high, storage.size)
    return Life(storage.size, first, np.where(idle, _EMPTY, low), np.where(idle, -_EMPTY, high))
