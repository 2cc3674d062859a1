"""One run of Regor, with its output read back and what it does to CPU operators put right."""

from collections import defaultdict, deque
from collections.abc import Iterator

from farm.spec.options import VelaOptions
from farm.spec.target import Target
from workers.pipeline.graph.compiled import is_npu
from workers.pipeline.graph.flow import live_operators
from workers.pipeline.graph.model import ABSENT, Model, Operator, Subgraph
from workers.pipeline.graph.read import read_model
from workers.pipeline.graph.write import write_model
from workers.pipeline.lower.regor import run_regor
from workers.pipeline.lower.regor_database import RegorDatabase


class Compilation:
    def __init__(self, file: bytes, target: Target, vela: VelaOptions, model: Model | None = None) -> None:
        """`model` is `file` as read, if the caller has it."""
        self.output = run_regor(file, target, vela)
        self.database = RegorDatabase(self.output)
        self.compiled = read_model(self.output.file)
        # For each CPU operator of the compiled file, the one of the model that it is a copy of.
        self.cpu_sources: dict[Operator, Operator] = {}
        if not all(map(is_npu, self.compiled.operators())):
            self.cpu_sources.update(self._match_cpu_operators(model or read_model(file)))
        self.repairs = [*_initialise_first(self.compiled.main), *_restore_absent_inputs(self.cpu_sources)]
        self.file = write_model(self.compiled) if self.repairs else self.output.file

    def _match_cpu_operators(self, model: Model) -> Iterator[tuple[Operator, Operator]]:
        operators = list(model.operators())
        suspects = {operators[index] for index in self.database.passed_through()}
        for graph, compiled in zip(model.subgraphs, self.compiled.subgraphs, strict=True):
            yield from _match(graph, [each for each in compiled.operators if not is_npu(each)], suspects)


def _match(
    graph: Subgraph, copies: list[Operator], suspects: set[Operator]
) -> Iterator[tuple[Operator, Operator]]:
    # Names can be missing or repeated, and Regor renames a result when it removes the reshape after it.
    originals = sorted(live_operators(graph), key=lambda operator: operator not in suspects)
    for by_name in (True, False):
        pools: dict[tuple[str, str], deque[Operator]] = defaultdict(deque)
        for original in originals:
            pools[original.label, original.name if by_name else ""].append(original)
        pairs = {
            copy: pool.popleft()
            for copy in copies
            if (pool := pools[copy.label, copy.name if by_name else ""])
        }
        yield from pairs.items()
        copies = [copy for copy in copies if copy not in pairs]
        matched = set(pairs.values())
        originals = [original for original in originals if original not in matched]


def _initialise_first(graph: Subgraph) -> Iterator[str]:
    """CALL_ONCE sets the state that others read. It has no operands, so Regor may put it after them."""
    before = graph.operators
    graph.operators = sorted(before, key=lambda operator: operator.kind != "CALL_ONCE")
    if graph.operators != before:
        yield "Moved CALL_ONCE back to the start: Vela put it after the state is first read."


def _restore_absent_inputs(sources: dict[Operator, Operator]) -> Iterator[str]:
    """Kernels find their operands by position, and Regor closes the gaps that optional ones leave."""
    restored = set()
    for copy, source in sources.items():
        if len(source.inputs) > len(copy.inputs) == len(source.inputs) - source.inputs.count(ABSENT):
            present = iter(copy.inputs)
            copy.inputs = [ABSENT if tensor is ABSENT else next(present) for tensor in source.inputs]
            restored.add(copy.label)
    if restored:
        yield f"Kept the places of unused optional inputs, which Vela drops: {', '.join(sorted(restored))}."
