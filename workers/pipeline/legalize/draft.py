"""A model on its way to being compiled, with the account of what was done to it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import chain

from msgspec import Struct

from farm.spec.errors import ModelError
from farm.spec.options import VelaOptions
from farm.spec.target import Target
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.graph.flow import live_operators
from workers.pipeline.graph.model import Model, Operator, Subgraph
from workers.pipeline.vela.holding import disguised
from workers.pipeline.vela.trial import Trial


class TablePatch(Struct, frozen=True):
    """A look-up table to put in place of the one that Regor computes for a stand-in operator."""

    stand_in: bytes
    table: bytes


def apply_patches(compiled: bytes, patches: Iterable[TablePatch]) -> bytes:
    for patch in patches:
        if patch.stand_in not in compiled:
            raise ModelError("Vela did not emit a look-up table as expected, so the build would be wrong.")
        compiled = compiled.replace(patch.stand_in, patch.table)
    return compiled


@dataclass(frozen=True)
class Replacement:
    """The operators that Regor gets in place of one of the model's."""

    rule: str
    originals: list[Operator]  # that operator, after any float operators whose work is taken over too
    operators: list[Operator]
    patches: tuple[TablePatch, ...] = ()
    rounds: bool = False  # its result may be one quantisation step from the reference's
    cycles: int = 0  # of its build on its own


@dataclass
class Draft:
    """`model` always computes what the source does. Replacements and holds apply when it is compiled."""

    model: Model
    notes: list[str] = field(default_factory=list)
    replacements: dict[Operator, Replacement] = field(default_factory=dict)
    # For an operator that Regor would take, why it is kept on the CPU.
    held: dict[Operator, str] = field(default_factory=dict)
    # For an operator that we made, the operator whose work it does.
    sources: dict[Operator, Operator] = field(default_factory=dict)
    # For an operator that is gone from `model`, the name of the rule that removed it.
    folded: dict[Operator, str] = field(default_factory=dict)
    # For an operator that stays, why a rule that matched it was not used.
    obstacles: dict[Operator, str] = field(default_factory=dict)

    def source(self, operator: Operator) -> Operator:
        while operator in self.sources:
            operator = self.sources[operator]
        return operator

    def substitute(self, operator: Operator, replacement: Replacement) -> None:
        self.replacements[operator] = replacement
        self.sources.update({each: operator for each in replacement.operators if each is not operator})

    def patches(self, model: Model) -> list[TablePatch]:
        """The patches that a build of the draft's model, or of a part of it, needs."""
        live = (operator for graph in model.subgraphs for operator in live_operators(graph))
        patches = (self.replacements[each].patches for each in live if each in self.replacements)
        return list(dict.fromkeys(chain.from_iterable(patches)))

    def compile(self, model: Model, target: Target, vela: VelaOptions) -> Trial:
        """Compile the draft's model, or a part of it, less what nothing needs any more."""
        legal = replace(model, subgraphs=[self._with_replacements(graph) for graph in model.subgraphs])
        return Trial(legal, write_model(disguised(legal, self.held)), target, vela)

    def checkpoint(self) -> Callable[[], None]:
        """Returns a function that undoes every edit made from now on, save for the obstacles met."""
        graphs = [(graph, graph.operators[:]) for graph in self.model.subgraphs]
        tensors = [
            (each, each.shape, each.signature, each.data)
            for graph, _ in graphs
            for each in graph.used_tensors()
        ]
        account = (dict(self.replacements), dict(self.held), dict(self.folded))

        def undo() -> None:
            for graph, operators in graphs:
                graph.operators = operators
            for tensor, shape, signature, data in tensors:
                tensor.shape, tensor.signature, tensor.data = shape, signature, data
            self.replacements, self.held, self.folded = account

        return undo

    def _with_replacements(self, graph: Subgraph) -> Subgraph:
        legal = replace(graph, operators=[])
        for operator in graph.operators:
            replacement = self.replacements.get(operator)
            legal.operators += replacement.operators if replacement else [operator]
        legal.operators = live_operators(legal)
        legal.tensors = legal.used_tensors()
        return legal
