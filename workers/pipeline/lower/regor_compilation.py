"""One run of Regor, with its output read back and its order of operators put right."""

from farm.spec.options import VelaOptions
from farm.spec.target import Target
from workers.pipeline.graph.model import Subgraph
from workers.pipeline.graph.read import read_model
from workers.pipeline.graph.write import write_model
from workers.pipeline.lower.regor import run_regor
from workers.pipeline.lower.regor_database import RegorDatabase


class Compilation:
    def __init__(self, model: bytes, target: Target, vela: VelaOptions) -> None:
        self.output = run_regor(model, target, vela)
        self.database = RegorDatabase(self.output)
        self.compiled = read_model(self.output.file)
        self.is_reordered = _initialise_first(self.compiled.main)
        self.file = write_model(self.compiled) if self.is_reordered else self.output.file


def _initialise_first(graph: Subgraph) -> bool:
    """CALL_ONCE sets the state that others read. It has no operands, so Regor may put it after them."""
    before = graph.operators
    graph.operators = sorted(before, key=lambda operator: operator.kind != "CALL_ONCE")
    return graph.operators != before
