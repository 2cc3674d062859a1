"""Run only the NPU's part of a file, to compare it with another schedule of the same model.

Both files hold the same CPU operators, so those are not run. Each gets seeded values in place of its
results, and what it would have read is recorded.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from workers.npu.memory import Array
from workers.pipeline.execute.arena import ALIASING_OPERATORS
from workers.pipeline.execute.cpu import stand_in
from workers.pipeline.execute.device import Device, Watcher
from workers.pipeline.execute.samples import TensorSpec, extreme_samples, random_sample
from workers.pipeline.graph.flow import called_subgraphs
from workers.pipeline.graph.model import Operator, Tensor
from workers.pipeline.image import KEEPER, LOADER, Image


class Exposed(NamedTuple):
    """A tensor as something outside the NPU sees it."""

    role: str
    name: str
    details: Hashable


Boundary = dict[Exposed, list[bytes]]


class Rehearsal(Device):
    def __init__(self, image: Image) -> None:
        super().__init__(image)
        self._boundary: Boundary = {}

    def rehearse(self, watcher: Watcher) -> Boundary:
        """Run each subgraph once, whether or not control flow would reach it.

        The first time, inputs are random. After that they are extreme.
        """
        self._boundary = defaultdict(list)
        first = not self.invocations
        for number, graph in enumerate(self.image.model.subgraphs):
            if number and graph.name in (LOADER, KEEPER):
                continue  # the main graph calls it, the first time only
            specs = [TensorSpec.of(tensor) for tensor in graph.inputs]
            self.invoke(random_sample(specs, number) if first else extreme_samples(specs)[0], watcher, number)
            for position, tensor in enumerate(graph.outputs):
                self._record("the output", tensor, (number, position))
        for tensor in self.image.model.tensors():
            if tensor.is_variable:
                self._record("the state", tensor, ())
        return self._boundary

    def run_cpu(self, operator: Operator) -> list[Array]:
        if operator.kind == "CALL_ONCE" and called_subgraphs(operator, self.image.model)[0].name in (
            LOADER,
            KEEPER,
        ):
            return super().run_cpu(operator)
        # A repair may add these to only one of the files, so they are run, and judged by what reads them.
        if operator.kind in ALIASING_OPERATORS:
            return [self.arena.read(operator.inputs[0])]
        settings = repr(operator.options and vars(operator.options)), operator.custom_options, operator.name
        for position, tensor in enumerate(operator.inputs):
            self._record(f"{operator.label}'s input", tensor, (settings, position))
        return [stand_in(tensor, self.invocations, tensor.name) for tensor in operator.outputs]

    def _record(self, role: str, tensor: Tensor, details: Hashable) -> None:
        exposed = Exposed(role, tensor.name, (tensor.dtype, tensor.shape, tensor.quantization, details))
        self._boundary[exposed].append(self.arena.bytes_of(tensor).tobytes())
