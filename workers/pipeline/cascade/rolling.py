"""The rolling buffer of a tensor that lives and dies inside one plan."""

from typing import NamedTuple

import numpy as np

from workers.npu.rounding import round_up
from workers.pipeline.cascade.stripes import Accesses
from workers.pipeline.ir.box import Integers
from workers.pipeline.ir.buffers import ALIGNMENT, Buffer


class Ring(NamedTuple):
    """Row r lies at row r modulo `rows`, so a stripe may wrap. Arm's streams do that only in NHCWB16."""

    size: int
    rows: int


class Slots(NamedTuple):
    """The tensor falls into pieces that no stripe straddles. Portion n lies in slot n modulo `slots`."""

    size: int
    slots: int
    cuts: Integers  # where each piece starts, in the lowering's bytes
    pieces: Integers  # for each access, the piece that it is in
    compact: bool  # whether an NHCWB16 tensor becomes NHWC

    def occupied(self, accesses: Accesses) -> tuple[Integers, Integers]:
        """The first and last step of each stay in a single slot."""
        changes = np.concatenate(((True,), self.pieces[1:] != self.pieces[:-1], (True,)))
        return accesses.steps[changes[:-1]], accesses.steps[changes[1:]]


RollingBuffer = Ring | Slots


def rolling_buffer(accesses: Accesses, buffer: Buffer, compact: bool) -> RollingBuffer:
    """The tensor as a ring of rows or as slots, whichever is smaller.

    A single slot may be twice as large: it is empty between its uses, so other buffers can share its bytes.
    """
    _, starts, ends = accesses
    order = starts.argsort()
    lows, highs = starts[order], np.maximum.accumulate(ends[order])
    breaks = (highs[:-1] <= lows[1:]).nonzero()[0]
    cuts = np.concatenate((lows[:1], lows[breaks + 1]))
    piece_bytes = int((np.concatenate((highs[breaks], highs[-1:])) - cuts).max())
    pieces = cuts.searchsorted(starts, "right") - 1
    count = _widest(pieces, pieces + 1)
    if compact:
        piece_bytes = buffer.compacted(piece_bytes)
    slots = Slots(count * round_up(piece_bytes, ALIGNMENT), count, cuts, pieces, compact)
    if buffer.grid is None or not buffer.may_wrap:
        return slots
    ring_bytes = _widest(starts, ends)
    allowance = 2 if count == 1 < len(cuts) else 1
    return (
        slots if slots.size <= ring_bytes * allowance else Ring(ring_bytes, ring_bytes // buffer.grid.pitch())
    )


def reached(starts: Integers, ends: Integers) -> tuple[Integers, Integers]:
    """At each access, the bounds of all that has been touched so far."""
    return np.minimum.accumulate(starts), np.maximum.accumulate(ends)


def remaining(starts: Integers, ends: Integers) -> tuple[Integers, Integers]:
    """At each access, the bounds of all that is still to be touched."""
    low, high = reached(starts[::-1], ends[::-1])
    return low[::-1], high[::-1]


def _widest(starts: Integers, ends: Integers) -> int:
    """The longest stretch that is ever live, where each byte lives from its first access to its last."""
    (past_low, past_high), (future_low, future_high) = reached(starts, ends), remaining(starts, ends)
    return int((np.minimum(past_high, future_high) - np.maximum(past_low, future_low)).max())
