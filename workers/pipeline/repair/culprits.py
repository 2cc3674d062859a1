"""Finds the fewest operators that still show a fault when they are compiled on their own."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from workers.pipeline.formats.tflite.flow import called_subgraphs, live_operators, producers, region
from workers.pipeline.formats.tflite.graph import Model, Operator, Subgraph, Tensor

# How far from the first wrong layer the search looks before it takes the whole graph. Regor merges an
# operator with its direct neighbours, or with those behind a reshape or two.
_NEARBY = 3


@dataclass(frozen=True)
class Excerpt:
    """Some operators of one subgraph, in running order."""

    model: Model
    graph: Subgraph
    operators: list[Operator]

    def as_model(self) -> Model:
        """A model whose outputs are all that the rest of the subgraph takes from these operators."""
        members = set(self.operators)
        needed = set(self.graph.outputs)
        needed.update(
            tensor for each in live_operators(self.graph) if each not in members for tensor in each.inputs
        )
        results = (tensor for operator in self.operators for tensor in operator.outputs)
        alone = region(
            self.operators, [each for each in results if each in needed and each.dtype != "resource"]
        )
        calls = any(called_subgraphs(operator, self.model) for operator in self.operators)
        return Model([alone, *(self.model.subgraphs[1:] if calls else ())])


def isolate(model: Model, hint: Operator | None, fails: Callable[[Model], bool]) -> Excerpt:
    """The smallest failing excerpt of a model that fails. `hint` is the first layer seen to differ."""
    for graph in reversed(model.subgraphs[1:]):
        whole = Excerpt(model, graph, live_operators(graph))
        if graph.outputs and whole.operators and fails(whole.as_model()):
            return _Shrinker(whole, fails).shrink(None)
    return _Shrinker(Excerpt(model, model.main, live_operators(model.main)), fails).shrink(hint)


class _Shrinker:
    """Delta debugging: drops ever smaller runs of operators, while the rest still fail."""

    def __init__(self, whole: Excerpt, fails: Callable[[Model], bool]) -> None:
        self._whole = self._failing = whole
        self._fails = fails
        self._made_by = producers(whole.operators)

    def shrink(self, hint: Operator | None) -> Excerpt:
        if hint in self._whole.operators:
            self._narrow_to(self._around(hint))
        size = len(self._failing.operators)
        while size > 1:
            size = (min(size, len(self._failing.operators)) + 1) // 2
            before = self._failing.operators
            # Later operators go first, so that the fault found is the earliest.
            for start in reversed(range(0, len(before), size)):
                dropped = set(before[start : start + size])
                self._narrow_to(each for each in self._failing.operators if each not in dropped)
        return self._failing

    def _narrow_to(self, operators: Iterable[Operator]) -> None:
        members = self._with_feeders(operators)
        if 0 < len(members) < len(self._failing.operators):
            ordered = [each for each in self._failing.operators if each in members]
            excerpt = Excerpt(self._whole.model, self._whole.graph, ordered)
            alone = excerpt.as_model()
            if alone.main.outputs and self._fails(alone):
                self._failing = excerpt

    def _with_feeders(self, operators: Iterable[Operator]) -> set[Operator]:
        """An excerpt starts at quantised tensors: random floats, indices or handles would not do."""
        pending = list(operators)
        members = set(pending)
        while pending:
            for tensor in pending.pop().inputs:
                feeder = self._made_by.get(tensor)
                if feeder and feeder not in members and not _takes_any_value(tensor):
                    members.add(feeder)
                    pending.append(feeder)
        return members

    def _around(self, centre: Operator) -> set[Operator]:
        members = {centre}
        for _ in range(_NEARBY):
            touched = {
                tensor for each in members for tensor in each.inputs + each.outputs if not tensor.is_constant
            }
            members |= {
                each for each in self._whole.operators if not touched.isdisjoint(each.inputs + each.outputs)
            }
        return members


def _takes_any_value(tensor: Tensor) -> bool:
    return tensor.quantization is not None and not tensor.is_float
