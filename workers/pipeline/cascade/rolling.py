"""Folding a tensor that lives inside one plan into a rolling buffer."""

from typing import NamedTuple

import numpy as np

from workers.npu.rounding import Numbers, round_up
from workers.pipeline.cascade.stripes import Accesses
from workers.pipeline.ir.lift import ALIGNMENT
from workers.pipeline.ir.parts import Buffer, Integers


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
        changes = self.pieces[1:] != self.pieces[:-1]
        return accesses.steps[np.append(True, changes)], accesses.steps[np.append(changes, True)]


RollingBuffer = Ring | Slots


def fold(accesses: Accesses, buffer: Buffer, compact: bool) -> RollingBuffer:
    """The smaller of the two ways."""
    _, starts, ends = accesses
    order = starts.argsort()
    lows, highs = starts[order], np.maximum.accumulate(ends[order])
    breaks = np.flatnonzero(highs[:-1] <= lows[1:])
    cuts = np.append(lows[0], lows[breaks + 1])
    piece_bytes = int((np.append(highs[breaks], highs[-1]) - cuts).max())
    pieces = cuts.searchsorted(starts, "right") - 1
    count = _widest(pieces, pieces + 1)
    if compact:
        piece_bytes = compacted(piece_bytes, buffer)
    slots = Slots(count * round_up(piece_bytes, ALIGNMENT), count, cuts, pieces, compact)
    if buffer.grid is None or count == 1 < len(cuts):
        return slots
    ring_bytes = _widest(starts, ends)
    return slots if slots.size <= ring_bytes else Ring(ring_bytes, ring_bytes // buffer.grid.pitch())


def compacted(offset: Numbers, buffer: Buffer) -> Numbers:
    """An offset of whole NHCWB16 rows, once they are NHWC."""
    assert buffer.grid
    return offset // buffer.grid.pitch() * buffer.grid.pitch(bricked=False)


def reached(starts: Integers, ends: Integers) -> tuple[Integers, Integers]:
    """At each access, the bounds of all that has been touched so far."""
    return np.minimum.accumulate(starts), np.maximum.accumulate(ends)


def remaining(starts: Integers, ends: Integers) -> tuple[Integers, Integers]:
    """At each access, the bounds of all that is still to be touched."""
    low, high = reached(starts[::-1], ends[::-1])
    return low[::-1], high[::-1]


def _widest(starts: Integers, ends: Integers) -> int:
    """A byte is live from its first access to its last."""
    (past_low, past_high), (future_low, future_high) = reached(starts, ends), remaining(starts, ends)
    return int((np.minimum(past_high, future_high) - np.maximum(past_low, future_low)).max())
