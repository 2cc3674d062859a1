"""One run of Regor, with its output read back and what it does to CPU operators put right."""

from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cached_property

from farm.spec.options import VelaOptions
from farm.spec.target import Target
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.tflite.compiled import is_npu
from workers.pipeline.formats.tflite.package import image_of
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.graph.flow import live_operators
from workers.pipeline.graph.model import Model, Operator, Subgraph
from workers.pipeline.image import Image
from workers.pipeline.vela.database import RegorDatabase
from workers.pipeline.vela.holding import reveal
from workers.pipeline.vela.mending import may_need_repair, repair
from workers.pipeline.vela.regor import run_regor


class TosaCompilation:
    """The raw format has no CPU operators, so there is nothing to put right."""

    def __init__(self, file: bytes, target: Target, vela: VelaOptions) -> None:
        self.output = run_regor(file, target, vela)
        self.database = RegorDatabase(self.output, is_tosa=True)
        self.file, self.image = self.output.file, read_image(self.output.file)
        self.repairs: list[str] = []


class Compilation:
    def __init__(self, file: bytes, target: Target, vela: VelaOptions, model: Model | None = None) -> None:
        """`model` is `file` as read, if the caller has it."""
        self.output = run_regor(file, target, vela)
        self.database = RegorDatabase(self.output)
        self.compiled = read_model(self.output.file)
        # For each CPU operator of the compiled file, the one of the model that it is a copy of.
        self.cpu_sources: dict[Operator, Operator] = {}
        self.repairs: list[str] = []
        has_held = reveal(self.compiled)
        if may_need_repair(self.compiled):
            model = model or read_model(file)
            reveal(model)
            self.cpu_sources.update(self._match_cpu_operators(model))
            self.repairs = repair(self.compiled, model, self.cpu_sources, vela.cpu_tensor_alignment)
        self.file = write_model(self.compiled) if self.repairs or has_held else self.output.file

    @cached_property
    def image(self) -> Image:
        return image_of(self.compiled, self.file) if self.file is self.output.file else read_image(self.file)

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
