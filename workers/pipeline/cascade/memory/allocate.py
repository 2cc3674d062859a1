"""Addresses for buffers, which may overlap wherever their live bytes never meet."""

import heapq
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workers.pipeline.cascade.memory.liveness import Life
from workers.pipeline.cascade.options import DEFAULT_SEARCH, SearchOptions
from workers.pipeline.ir.buffers import ALIGNMENT


class _Neighbour(NamedTuple):
    """A buffer must start at least `below` bytes under the other's start, or `above` bytes over it."""

    other: int
    below: int
    above: int


def allocate(
    lives: Sequence[Life],
    tiers: Sequence[int],
    goal: int,
    moves: int,
    options: SearchOptions = DEFAULT_SEARCH,
) -> list[int]:
    """An address for each buffer, first-fit in an order that starts from `tiers`, lowest first.

    The order is improved by up to `moves` changes, until all buffers end by `goal`.
    """
    neighbours = _neighbours(lives)
    sizes = [life.size for life in lives]
    by_size = sorted(range(len(lives)), key=lambda index: -sizes[index])
    orders = (sorted(by_size, key=tiers.__getitem__), by_size)
    packing = min(
        (_Packing(sizes, neighbours, order) for order in orders), key=lambda each: each.excess(goal)
    )
    return packing.improve(goal, moves, moves * options.looks_per_move)


def peak_of(lives: Sequence[Life], addresses: Sequence[int]) -> int:
    return max((address + life.size for life, address in zip(lives, addresses, strict=True)), default=0)


def live_bytes(lives: Sequence[Life], steps: int) -> np.ndarray:
    """The bytes that are live at each step. No allocation is smaller than the largest."""
    total = np.zeros(steps, np.int64)
    for life in lives:
        total[life.first : life.stop] += np.maximum(life.ends - life.starts, 0)
    return total


def _neighbours(lives: Sequence[Life]) -> list[list[_Neighbour]]:
    neighbours: list[list[_Neighbour]] = [[] for _ in lives]
    open_lives: list[int] = []
    for index in sorted(range(len(lives)), key=lambda each: lives[each].first):
        life = lives[index]
        open_lives = [each for each in open_lives if lives[each].stop > life.first]
        for other_index in open_lives:
            other = lives[other_index]
            count, skipped = min(life.stop, other.stop) - life.first, life.first - other.first
            below = int((life.ends[:count] - other.starts[skipped : skipped + count]).max())
            above = int((other.ends[skipped : skipped + count] - life.starts[:count]).max())
            if below + above > 0:
                below, above = below + -below % ALIGNMENT, above + -above % ALIGNMENT
                neighbours[index].append(_Neighbour(other_index, below, above))
                neighbours[other_index].append(_Neighbour(index, above, below))
        open_lives.append(index)
    return neighbours


class _Packing:
    def __init__(self, sizes: list[int], neighbours: list[list[_Neighbour]], order: list[int]) -> None:
        self._sizes, self._neighbours = sizes, neighbours
        self._ranks, self._addresses = [0.0] * len(sizes), [0] * len(sizes)
        self._looks = 0
        for rank, index in enumerate(order):
            self._ranks[index] = rank
        for index in order:
            self._addresses[index] = self._lowest_fit(index)

    def excess(self, goal: int) -> int:
        return sum(self._excess(index, address, goal) for index, address in enumerate(self._addresses))

    def improve(self, goal: int, moves: int, looks: int) -> list[int]:
        """Hill climbing: a buffer near the overflow changes its place in the order, and stays if no worse."""
        generator = random.Random(0)
        best, lowest = list(self._addresses), self._peak()
        over = self._overflowing(goal)
        most_looks = self._looks + looks
        for _ in range(moves):
            if not over or self._looks > most_looks:
                break
            index = generator.choice(over)
            for _ in range(generator.randrange(4)):
                index = generator.choice(self._neighbours[index] or [_Neighbour(index, 0, 0)]).other
            if not self._neighbours[index]:
                continue
            old_rank = self._ranks[index]
            pivot = self._ranks[generator.choice(self._neighbours[index]).other]
            moved = self._rerank(index, pivot + generator.uniform(-1, 1))
            change = sum(
                self._excess(each, self._addresses[each], goal) - self._excess(each, old, goal)
                for each, old in moved.items()
            )
            if change > 0:
                self._ranks[index] = old_rank
                for each, old in moved.items():
                    self._addresses[each] = old
            elif change:
                over = self._overflowing(goal)
                if self._peak() < lowest:
                    best, lowest = list(self._addresses), self._peak()
        return best

    def _peak(self) -> int:
        return max(map(sum, zip(self._addresses, self._sizes, strict=True)), default=0)

    def _excess(self, index: int, address: int, goal: int) -> int:
        return max(address + self._sizes[index] - goal, 0) ** 2

    def _overflowing(self, goal: int) -> list[int]:
        return [index for index, address in enumerate(self._addresses) if address + self._sizes[index] > goal]

    def _rerank(self, index: int, rank: float) -> dict[int, int]:
        """Place again only the buffers that the change reaches. Gives the old addresses of any that move."""
        ranks = self._ranks
        low = min(ranks[index], rank)
        ranks[index] = rank
        queued = {index, *(other for other, _, _ in self._neighbours[index] if ranks[other] >= low)}
        pending = sorted((ranks[each], each) for each in queued)
        moved = {}
        while pending:
            current_rank, current = heapq.heappop(pending)
            address = self._lowest_fit(current)
            if address != self._addresses[current]:
                moved[current], self._addresses[current] = self._addresses[current], address
                for other, _, _ in self._neighbours[current]:
                    if ranks[other] > current_rank and other not in queued:
                        queued.add(other)
                        heapq.heappush(pending, (ranks[other], other))
        return moved

    def _lowest_fit(self, index: int) -> int:
        ranks, addresses, rank = self._ranks, self._addresses, self._ranks[index]
        self._looks += len(self._neighbours[index])
        forbidden = [
            (addresses[other] - below, addresses[other] + above)
            for other, below, above in self._neighbours[index]
            if ranks[other] < rank
        ]
        forbidden.sort()
        address = 0
        for start, end in forbidden:
            if address <= start:
                break
            if end > address:
                address = end
        return address
