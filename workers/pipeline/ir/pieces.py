"""How much of a tensor is there at each node, for those that are made or used up some rows at a time."""

from collections.abc import Iterator
from typing import NamedTuple

from workers.npu.rounding import ceil_divide
from workers.pipeline.ir.buffers import Buffer
from workers.pipeline.ir.parts import Node, Use

_NEARLY_ALL = 0.8  # what is left over is a border, whose bytes the allocator can seldom put to use


class Presence(NamedTuple):
    """The positions at which a tensor grows and shrinks, each with the share of it that comes or goes."""

    births: list[tuple[int, float]]
    deaths: list[tuple[int, float]]

    def absent(self, start: int, stop: int) -> float:
        """The share that no node in that range needs."""
        unborn = sum(share for position, share in self.births if position >= stop)
        return unborn + sum(share for position, share in self.deaths if position < start)


def presences_of(nodes: list[Node], tensors: list[Buffer]) -> dict[int, Presence]:
    """By tensor, for those that are used. One without a grid comes and goes all at once."""
    uses: dict[int, list[tuple[int, Use]]] = {}
    for position, node in enumerate(nodes):
        for use in node.uses:
            uses.setdefault(use.tensor, []).append((position, use))
    return {
        tensor: Presence(*(list(_growth(order, tensors[tensor])) for order in (own, own[::-1])))
        for tensor, own in uses.items()
    }


def _growth(uses: list[tuple[int, Use]], buffer: Buffer) -> Iterator[tuple[int, float]]:
    """Where the span of the rows that have been touched grows, and by what share of its final length."""
    if buffer.grid is None:
        yield uses[0][0], 1.0
        return
    pitch = buffer.row_bytes
    rows = [(position, use.start // pitch, int(ceil_divide(use.end, pitch))) for position, use in uses]
    total = max(stop for _, _, stop in rows) - min(start for _, start, _ in rows)
    first, low, high = rows[0]
    if high - low > _NEARLY_ALL * total:
        yield first, 1.0
        return
    high = low
    for position, start, stop in rows:
        if grown := max(high, stop) - min(low, start) - (high - low):
            yield position, grown / total
        low, high = min(low, start), max(high, stop)
