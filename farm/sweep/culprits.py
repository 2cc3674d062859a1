"""Which layers are behind a change."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

from farm.records import LayerCost
from farm.spec.build import Placement
from farm.sweep.compare import Culprit, Delta

NAMED_PER_METRIC = 3

Operator = TypeVar("Operator", LayerCost, Placement)


def layer_culprits(delta: Delta, old: Sequence[LayerCost], new: Sequence[LayerCost]) -> list[Culprit]:
    """For cycles, the layers that moved most in the same direction. For SRAM, the one at the higher peak."""
    if delta.metric not in ("cycles", "sram_bytes"):
        return []
    moved = [
        _culprit(delta.metric, a, b, getattr(a, delta.metric, None), getattr(b, delta.metric, None))
        for a, b in _match(old, new)
    ]
    sign = 1 if delta.new > delta.old else -1
    moved = [culprit for culprit in moved if sign * _growth(culprit) > 0]
    if delta.metric == "sram_bytes":
        return sorted(moved, key=lambda culprit: -max(culprit.old or 0, culprit.new or 0))[:1]
    return sorted(moved, key=lambda culprit: -abs(_growth(culprit)))[:NAMED_PER_METRIC]


def cpu_culprits(old: Sequence[Placement], new: Sequence[Placement]) -> list[Culprit]:
    """The operators that came to the CPU or left it."""
    old_cpu, new_cpu = ([placed for placed in side if placed.where == "cpu"] for side in (old, new))
    return [
        _culprit("cpu_ops", a, b, int(a is not None), int(b is not None))
        for a, b in _match(old_cpu, new_cpu)
        if a is None or b is None
    ][:NAMED_PER_METRIC]


def _growth(culprit: Culprit) -> int:
    return (culprit.new or 0) - (culprit.old or 0)


def _culprit(
    metric: str, a: Operator | None, b: Operator | None, old: int | None, new: int | None
) -> Culprit:
    named = b or a
    assert named
    return Culprit(metric, named.index, named.operator, named.name, old, new, named.subgraph)


def _match(
    old: Sequence[Operator], new: Sequence[Operator]
) -> Iterator[tuple[Operator | None, Operator | None]]:
    """Pair operators by name, which survives an inserted layer, then by place, which survives renaming."""
    keys: tuple[Callable[[Operator], Hashable], ...] = (
        lambda op: (op.subgraph, op.operator, op.name),
        lambda op: (op.subgraph, op.operator, op.index),
    )
    for key in keys:
        waiting: defaultdict[Hashable, deque[Operator]] = defaultdict(deque)
        for op in old:
            waiting[key(op)].append(op)
        unmatched = []
        for op in new:
            if partners := waiting.get(key(op)):
                yield partners.popleft(), op
            else:
                unmatched.append(op)
        old, new = [op for left in waiting.values() for op in left], unmatched
    yield from ((op, None) for op in old)
    yield from ((None, op) for op in new)
