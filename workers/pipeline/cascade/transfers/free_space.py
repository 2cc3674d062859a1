"""The fast memory that feature maps leave unused, step by step."""

import numpy as np

from workers.pipeline.cascade.memory.memory_map import Occupancy
from workers.pipeline.ir.buffers import ALIGNMENT


class FreeSpace:
    def __init__(self, taken: Occupancy, capacity: int, most_claims: int, from_top: bool) -> None:
        self._from_top = from_top
        self._capacity = capacity - capacity % ALIGNMENT
        self._count = len(taken.first)
        self._taken = np.hstack([np.array(taken), np.full((4, most_claims), -1)])
        self._taken[2] -= self._taken[2] % ALIGNMENT
        self._taken[3] += -self._taken[3] % ALIGNMENT

    def take(self, first: int, last: int, address: int, size: int) -> int:
        """Claim memory from one step to another. Gives a handle for `release`."""
        self._taken[:, self._count] = first, last, address, address + size
        self._count += 1
        return self._count - 1

    def release(self, handle: int) -> None:
        self._taken[:2, handle] = -1

    def find(self, first: int, last: int, size: int) -> int | None:
        """An address that is free from one step to another: the highest, or the one in the tightest gap."""
        firsts, lasts, starts, ends = self._taken[:, : self._count]
        meeting = ((firsts <= last) & (lasts >= first)).nonzero()[0]
        meeting = meeting[starts[meeting].argsort()]
        gap_starts = np.concatenate(((0,), np.maximum.accumulate(ends[meeting])))
        gaps = np.concatenate((starts[meeting], (self._capacity,))) - gap_starts
        wide_enough = (gaps >= size).nonzero()[0]
        if not len(wide_enough):
            return None
        if self._from_top:
            return int(gap_starts[wide_enough[-1]] + gaps[wide_enough[-1]]) - size
        return int(gap_starts[wide_enough[gaps[wide_enough].argmin()]])
