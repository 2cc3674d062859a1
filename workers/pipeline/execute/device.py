"""Run a whole file as a device would: streams in the simulator, the rest on the reference kernels."""

import numpy as np

from workers.npu.accelerators import Accelerator
from workers.npu.commands import FeatureMap
from workers.npu.errors import NpuError
from workers.npu.memory import Array, Regions, read_feature_map
from workers.npu.simulator import simulate
from workers.npu.weights.codec import WeightReader
from workers.pipeline.execute.arena import Arena
from workers.pipeline.execute.cpu import CpuKernels, stand_in
from workers.pipeline.execute.reference import CannotRunError, fed_inputs
from workers.pipeline.execute.samples import Sample, initial_state
from workers.pipeline.formats.tflite.package import image_of
from workers.pipeline.graph.flow import called_subgraphs, shaped_by_data
from workers.pipeline.graph.model import Model, Operator, Subgraph, Tensor
from workers.pipeline.image import Image, Stream

MAX_LOOP_TURNS = 10_000


class Watcher:
    """Sees values before anything reads them. What it returns, if anything, takes their place."""

    def kernel(self, number: int, values: Array) -> Array | None:
        """A kernel's OFM, by row, column and channel."""
        return None

    def tensor(self, tensor: Tensor, values: Array) -> Array | None:
        """A result of an operator of the file."""
        return None


class Device:
    """State carries over from each invocation to the next."""

    def __init__(self, image: Image, thorough: bool = True) -> None:
        self.image = image
        self.arena = Arena(image)
        self.cpu = CpuKernels(thorough)
        self.invocations = 0
        self._watcher = Watcher()
        self._running: tuple[Accelerator, Regions] | None = None
        # In no arena: a resource, which is the name of a variable, and a tensor that the data sizes.
        self._loose: dict[Tensor, Array] = {}
        self._unsized = shaped_by_data(image.host_steps).difference(*(each.inputs for each in image.streams))
        self._resources: dict[str, Array] = {}
        for tensor in image.model.tensors():
            if tensor.is_variable and not tensor.is_constant:
                self.arena.write(tensor, initial_state(tensor))

    def invoke(self, sample: Sample, watcher: Watcher | None = None, subgraph: int = 0) -> list[Array]:
        """Raises `NpuError` from a stream, and `CannotRunError` from a CPU operator."""
        self._watcher = watcher or Watcher()
        outputs = self._run_graph(self.image.model.subgraphs[subgraph], sample)
        self.invocations += 1
        return outputs

    def parameters(self, number: int) -> list[Array]:
        """The weights, biases and scales, by output channel, of the kernel that a watcher is looking at."""
        assert self._running
        (accelerator, regions), kernel = self._running, self.image.kernels[number]
        reader = WeightReader(accelerator)
        weights = [reader.weights(kernel, regions)] if kernel.weights else []
        return [*weights, *(reader.scales(kernel, regions) if kernel.scales else ())]

    def operand(self, feature_map: FeatureMap) -> Array:
        """An input of the kernel that a watcher is looking at."""
        assert self._running
        return read_feature_map(self._running[1], feature_map)

    def _run_graph(self, graph: Subgraph, inputs: list[Array]) -> list[Array]:
        for tensor, values in zip(graph.inputs, inputs, strict=True):
            self._write(tensor, values)
        for operator in graph.operators:
            if stream := self.image.streams.get(operator):
                self._run_stream(operator, stream)
                completed = [] if graph is self.image.loader else self.image.completed[operator]
                results = {tensor: self._read(tensor) for tensor in completed}
            else:
                results = dict(zip(operator.outputs, self.run_cpu(operator), strict=True))
            for tensor, values in results.items():
                self._write(tensor, values)
                if (
                    tensor.nbytes
                    and values.size == tensor.size
                    and (replacement := self._watcher.tensor(tensor, self._read(tensor))) is not None
                ):
                    self._write(tensor, replacement)
        return [self._read(tensor) for tensor in graph.outputs]

    def _run_stream(self, operator: Operator, stream: Stream) -> None:
        first_kernel = self.image.first_kernels[operator]

        def observe(index: int, values: Array) -> Array | None:
            return self._watcher.kernel(first_kernel + index, values)

        try:
            with self.arena.regions(operator, stream) as regions:
                self._running = stream.payload.accelerator, regions
                simulate(stream.commands, stream.payload.accelerator, regions, observe)
        except NpuError as error:
            if error.kernel is not None:
                error.kernel += first_kernel
            raise

    def run_cpu(self, operator: Operator) -> list[Array]:
        if operator.kind in ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"):
            return self._run_resource_operator(operator)
        if operator.kind in ("CALL_ONCE", "IF", "WHILE"):
            return self._run_control_flow(operator)
        if operator.kind == "RESHAPE" and operator.inputs[0].is_variable:  # a kernel would use its own copy
            return [self._read(operator.inputs[0])]
        outputs = self.cpu.run(operator, [self._read(tensor) for tensor in fed_inputs(operator)])
        if outputs is None:  # Vela may rename a result, so the seed cannot be its name
            return [
                stand_in(tensor, self.invocations, f"{operator.label} {position}")
                for position, tensor in enumerate(operator.outputs)
            ]
        return outputs

    def _run_resource_operator(self, operator: Operator) -> list[Array]:
        if operator.kind == "VAR_HANDLE":
            return [np.array(repr((operator.options.container or b"", operator.options.sharedName)))]
        name = str(self._read(operator.inputs[0]))
        if operator.kind == "ASSIGN_VARIABLE":
            self._resources[name] = self._read(operator.inputs[1])
            return []
        return [self._resources.get(name, initial_state(operator.outputs[0]))]

    def _run_control_flow(self, operator: Operator) -> list[Array]:
        called = called_subgraphs(operator, self.image.model)
        values = [self._read(tensor) for tensor in operator.inputs]
        if operator.kind == "CALL_ONCE":
            return [] if self.invocations else self._run_graph(called[0], [])
        if operator.kind == "IF":
            return self._run_graph(called[0] if values[0].all() else called[1], values[1:])
        condition, body = called
        for _ in range(MAX_LOOP_TURNS):
            # The runtime keeps the loop's values in the operator's outputs while the condition runs.
            for tensor, value in zip(operator.outputs, values, strict=True):
                self._write(tensor, value)
            goes_on = self._run_graph(condition, values)[0].all()
            values = [self._read(tensor) for tensor in operator.outputs]
            if not goes_on:
                return values
            values = self._run_graph(body, values)
        raise CannotRunError(f"a WHILE loop has not ended after {MAX_LOOP_TURNS:,} turns")

    def _read(self, tensor: Tensor) -> Array:
        return self._loose[tensor] if tensor in self._loose else self.arena.read(tensor)

    def _write(self, tensor: Tensor, values: Array) -> None:
        if tensor.dtype == "resource" or tensor in self._unsized:
            self._loose[tensor] = values
        elif values.size != tensor.size:
            raise CannotRunError(f"{tensor.name!r} takes the shape {list(values.shape)} only at run time")
        else:
            self.arena.write(tensor, values)


class SourceDevice(Device):
    """Runs a source model. Every result is kept, in the shape that it takes at run time.

    A model exported with a free batch lists a batch of 1 even where SPACE_TO_BATCH_ND makes it more.
    """

    def __init__(self, model: Model, thorough: bool) -> None:
        self._values: dict[Tensor, Array] = {}
        super().__init__(image_of(model, b""), thorough)

    def values(self, sample: Sample) -> dict[Tensor, Array]:
        """The inputs and results of one invocation."""
        outputs = self.invoke(sample)
        return self._values | dict(zip(self.image.model.main.outputs, outputs, strict=True))

    def _read(self, tensor: Tensor) -> Array:
        return self._values[tensor] if tensor in self._values else super()._read(tensor)

    def _write(self, tensor: Tensor, values: Array) -> None:
        self._values[tensor] = values.reshape(tensor.shape) if values.size == tensor.size else values
