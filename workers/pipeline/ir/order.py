"""The order of the source's operators, chosen so that tensors die early."""

from collections import Counter
from dataclasses import replace

from workers.pipeline.ir.parts import Barrier, Node
from workers.pipeline.ir.program import Program

_Operator = list[Node]  # the Parts of one source operator, or a Barrier


def reordered(program: Program) -> Program:
    """The program in the lowering's order, or running first whatever frees memory: whichever needs less."""
    eager = replace(program, nodes=[node for operator in _eager_order(program) for node in operator])

    def demand(candidate: Program) -> tuple[int, int]:
        live = candidate.live_bytes()
        return live.max(), live.sum()

    return min(program, eager, key=demand)


def _eager_order(program: Program) -> list[_Operator]:
    operators = list(program.operators())
    tensors = [{use.tensor for node in operator for use in node.uses} for operator in operators]
    users_left = Counter(tensor for used in tensors for tensor in used)
    followers, waiting = _dependencies(operators)
    born: set[int] = set()

    def growth(index: int) -> int:
        return sum(
            program.tensors[tensor].size * ((tensor not in born) - (users_left[tensor] == 1))
            for tensor in tensors[index]
        )

    ready, order = [0], []
    while ready:
        chosen = min(ready, key=lambda index: (growth(index) > 0, index))
        ready.remove(chosen)
        order.append(operators[chosen])
        born |= tensors[chosen]
        users_left.subtract(tensors[chosen])
        for follower in followers[chosen]:
            waiting[follower] -= 1
            if not waiting[follower]:
                ready.append(follower)
    return order


def _dependencies(operators: list[_Operator]) -> tuple[list[list[int]], list[int]]:
    """For each operator, those that must follow it, and how many it must follow."""
    followers: list[list[int]] = [[] for _ in operators]
    counts = []
    writer: dict[int, int] = {}
    readers: dict[int, list[int]] = {}
    barrier = 0
    for index, operator in enumerate(operators):
        uses = {(use.tensor, use.writes) for node in operator for use in node.uses}
        before = {barrier} | {writer[tensor] for tensor, _ in uses if tensor in writer}
        if isinstance(operator[0], Barrier):
            before.update(range(barrier, index))
            barrier = index
        for tensor, writes in uses:
            if writes:
                before.update(readers.pop(tensor, ()))
                writer[tensor] = index
            else:
                readers.setdefault(tensor, []).append(index)
        before.discard(index)
        for earlier in before:
            followers[earlier].append(index)
        counts.append(len(before))
    return followers, counts
