"""A model on its way to being compiled, with the account of what was done to it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from msgspec import Struct

from farm.spec.errors import ModelError
from workers.pipeline.formats.tflite.flow import live_operators
from workers.pipeline.formats.tflite.graph import Model, Operator
from workers.pipeline.formats.tflite.write import write_model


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


@dataclass
class Draft:
    model: Model
    notes: list[str] = field(default_factory=list)
    patches: list[TablePatch] = field(default_factory=list)
    # For an operator that a rule made, the operator whose work it does.
    sources: dict[Operator, Operator] = field(default_factory=dict)
    # For an operator that is gone, the rule's name, and the operator that now does its work, if any.
    replaced: dict[Operator, tuple[str, Operator | None]] = field(default_factory=dict)
    # For an operator that stays, why a rule that matched it was not used.
    obstacles: dict[Operator, str] = field(default_factory=dict)

    def source(self, operator: Operator) -> Operator:
        while operator in self.sources:
            operator = self.sources[operator]
        return operator

    def write(self) -> bytes:
        """The model as a file, less the operators and tensors that nothing needs any more."""
        for graph in self.model.subgraphs:
            graph.operators = live_operators(graph)
            graph.tensors = graph.used_tensors()
        return write_model(self.model)

    def checkpoint(self) -> Callable[[], None]:
        """Returns a function that undoes every edit made from now on, save for the obstacles met."""
        graphs = [(graph, graph.operators[:]) for graph in self.model.subgraphs]
        tensors = [
            (each, each.shape, each.signature, each.data)
            for graph, _ in graphs
            for each in graph.used_tensors()
        ]
        account = (self.patches[:], dict(self.sources), dict(self.replaced))

        def undo() -> None:
            for graph, operators in graphs:
                graph.operators = operators
            for tensor, shape, signature, data in tensors:
                tensor.shape, tensor.signature, tensor.data = shape, signature, data
            self.patches, self.sources, self.replaced = account

        return undo
