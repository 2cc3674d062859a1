"""Where rewrites meet the rest of the model.

Regor merges neighbouring operators that only move data, and gets some combinations wrong. So a rewrite
that is right on its own is simulated once more, together with all that it could be merged with.
"""

from collections import defaultdict
from itertools import permutations

from workers.pipeline.formats.tflite.flow import producers, region
from workers.pipeline.formats.tflite.graph import Operator, Subgraph
from workers.pipeline.legalize.draft import Draft
from workers.pipeline.vela.miscompiles import VIEWS

_MOVES = (*VIEWS, "CONCATENATION", "PACK", "PAD", "TRANSPOSE")


def seams(graph: Subgraph, draft: Draft, refused: set[Operator]) -> Subgraph | None:
    """The rewritten operators and the data movement around them, or None if each rewrite stands alone."""
    eligible = [
        operator
        for operator in graph.operators
        if operator not in refused and (operator in draft.sources or operator.kind in _MOVES)
    ]
    made_by, neighbours = producers(eligible), defaultdict[Operator, list[Operator]](list)
    for reader in eligible:
        for writer in (made_by[tensor] for tensor in reader.inputs if tensor in made_by):
            for one, other in permutations((reader, writer)):
                neighbours[one].append(other)
    pending = [
        operator
        for operator in eligible
        if operator in draft.sources
        and any(draft.source(other) is not draft.source(operator) for other in neighbours[operator])
    ]
    members = set(pending)
    while pending:
        found = set(neighbours[pending.pop()]) - members
        members |= found
        pending += found
    operators = [operator for operator in eligible if operator in members]
    needed = {
        *graph.outputs,
        *(tensor for each in graph.operators if each not in members for tensor in each.inputs),
    }
    outputs = [tensor for operator in operators for tensor in operator.outputs if tensor in needed]
    return region(operators, outputs) if operators else None
