"""One compile of a model, and where it put each operator."""

from functools import cached_property
from itertools import pairwise

from farm.spec.options import VelaOptions
from farm.spec.target import Target
from workers.pipeline.formats.tflite.compiled import is_npu
from workers.pipeline.formats.tflite.flow import live_operators, producers
from workers.pipeline.formats.tflite.graph import Model, Operator
from workers.pipeline.vela.compilation import Compilation


class Trial(Compilation):
    def __init__(self, model: Model, file: bytes, target: Target, vela: VelaOptions) -> None:
        """`file` holds the bytes of `model`."""
        super().__init__(file, target, vela, model)
        self.model = model
        self.model_file = file
        self._operators = list(model.operators())
        self.refused = set(self.cpu_sources.values())
        self.live = [operator for graph in model.subgraphs for operator in live_operators(graph)]

    @property
    def uses_npu(self) -> bool:
        return any(map(is_npu, self.compiled.operators()))

    @cached_property
    def segments(self) -> dict[Operator, int]:
        """Each operator's segment. A stretch of CPU operators is one, and so is each command stream."""
        segments = {}
        streams = iter(self.database.streams)
        number = -1
        for graph in self.compiled.subgraphs:
            for before, operator in pairwise([None, *graph.operators]):
                assert operator
                number += before is None or is_npu(before) or is_npu(operator)
                if is_npu(operator):
                    segments.update({self._operators[command.operator]: number for command in next(streams)})
                elif operator in self.cpu_sources:
                    segments[self.cpu_sources[operator]] = number
        self._place_absorbed(segments)
        return segments

    def _place_absorbed(self, segments: dict[Operator, int]) -> None:
        """Reshapes and fused operators have no commands of their own: they go with a neighbour on the NPU."""
        made_by = producers(self.live)
        edges = [
            (made_by[tensor], reader)
            for reader in self.live
            for tensor in reader.inputs
            if tensor in made_by and self.refused.isdisjoint((made_by[tensor], reader))
        ]
        for known, neighbour in [*edges, *(edge[::-1] for edge in reversed(edges))]:
            if known in segments:
                segments.setdefault(neighbour, segments[known])
