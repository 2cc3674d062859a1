"""The changes that may cure a fault, cheapest first: a copy, a rule, and last the CPU."""

from collections.abc import Iterator
from typing import NamedTuple

from farm.spec.build import Repair
from workers.pipeline.graph.flow import called_subgraphs
from workers.pipeline.graph.model import Operator, Tensor
from workers.pipeline.legalize.draft import Replacement
from workers.pipeline.legalize.rewriting import Rewriter, pieces
from workers.pipeline.repair import copies
from workers.pipeline.repair.culprits import Excerpt

# A fault that shows only on real activations keeps all of the operators before it in its excerpt. Only this
# many of the last get a remedy of their own, since each try compiles the excerpt.
_MOST_SUSPECTS = 6


class Change(NamedTuple):
    """What a remedy does to one operator."""

    operator: Operator
    replacement: Replacement | None  # None holds the operator on the CPU
    is_new_rule: bool = False
    copied: tuple[Tensor, ...] = ()

    @property
    def repair(self) -> Repair:
        label, name = self.operator.label, self.operator.name
        if self.replacement is None:
            return Repair("cpu", label, name)
        rule = None if self.replacement.rule == copies.RULE_NAME else self.replacement.rule
        return Repair("rule" if self.is_new_rule else "copy", label, name, rule)

    def __str__(self) -> str:
        what = f"{self.operator.label} {self.operator.name!r}"
        if self.replacement is None:
            return f"Left {what} to the CPU"
        copied = f"a copy of {sum(tensor.nbytes for tensor in self.copied):,} bytes"
        if self.is_new_rule:
            return f"Rewrote {what} by {self.replacement.rule}" + f", with {copied}" * bool(self.copied)
        return f"Kept {what} apart from its neighbours with {copied}"


Remedy = list[Change]


def remedies(excerpt: Excerpt, rewriter: Rewriter) -> Iterator[Remedy]:
    draft, ignored = rewriter.draft, {kind.upper() for kind in rewriter.vela.ignore_ops}
    movable = [
        each for each in reversed(excerpt.operators) if each not in draft.held and each.kind not in ignored
    ]
    suspects = movable[:_MOST_SUSPECTS]
    current = {
        each: draft.replacements.get(each) or Replacement(copies.RULE_NAME, [each], [each])
        for each in suspects
    }
    for reshaped in (False, True):
        for operator, replacement in current.items():
            yield from _with_copies(Change(operator, replacement), reshaped)
    firsts: dict[Operator, Change] = {}
    for piece in reversed(pieces(excerpt.graph, suspects)):
        for replacement in rewriter.replacements(piece):
            change = Change(piece.operator, replacement, is_new_rule=True)
            firsts.setdefault(piece.operator, change)
            yield [change]
            for reshaped in (False, True):
                yield from _with_copies(change, reshaped)
    if len(firsts) > 1:
        yield list(firsts.values())
    for operator in suspects:
        yield [Change(operator, None)]
    called = [graph for each in excerpt.operators for graph in called_subgraphs(each, excerpt.model)]
    movable += [each for graph in called for each in graph.operators if each not in draft.held]
    if len(movable) > 1:
        yield [Change(operator, None) for operator in movable]


def _with_copies(change: Change, reshaped: bool) -> Iterator[Remedy]:
    """The change with a copy of each input in turn, then of the outputs, then of them all."""
    operator, replacement = change.operator, change.replacement
    assert replacement
    made = {tensor for each in replacement.operators for tensor in each.outputs}
    operands = dict.fromkeys(tensor for each in replacement.operators for tensor in each.inputs)
    inputs = tuple(tensor for tensor in operands if tensor not in made and copies.can_copy(tensor))
    outputs = tuple(filter(copies.can_copy, operator.outputs))
    singles = [(tensor,) for tensor in inputs] if len(inputs) <= _MOST_SUSPECTS else []
    for tensors in filter(None, dict.fromkeys([*singles, inputs, outputs, inputs + outputs])):
        yield [
            change._replace(replacement=copies.with_copies(replacement, tensors, reshaped), copied=tensors)
        ]
