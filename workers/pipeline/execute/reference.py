"""Run a model on the reference kernels: LiteRT's, or TensorFlow Lite Micro's where that is installed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from farm.spec.errors import ModelError
from workers.pipeline.execute.pitfalls import is_mishandled
from workers.pipeline.execute.samples import Array, Sample
from workers.pipeline.formats.tflite.graph import Model, Operator, Subgraph, Tensor
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.write import write_model

_MICRO_ARENA_SPARE = 1 << 20


class CannotRunError(ModelError):
    """The reference kernels refuse this model, or this input."""


def fed_inputs(operator: Operator) -> list[Tensor]:
    """The inputs that come from the arena, each once. An operator keeps its own variables."""
    return [each for each in dict.fromkeys(operator.inputs) if not each.is_constant and not each.is_variable]


class Reference:
    """A model, or one operator, loaded in LiteRT. Its state carries over from each invocation to the next."""

    def __init__(self, model: bytes | Operator) -> None:
        read = read_model(model) if isinstance(model, bytes) else _alone(model)
        for operator in read.operators():
            if is_mishandled(operator):
                raise CannotRunError(f"LiteRT has no sound {operator.kind} for these types and scales")
        with _refusals():
            self._interpreter = Interpreter(
                model_content=model if isinstance(model, bytes) else write_model(read),
                experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
            )
            self._interpreter.allocate_tensors()
        graph = read.main
        indices = {tensor: index for index, tensor in enumerate(graph.tensors or graph.used_tensors())}
        self._inputs = [indices[tensor] for tensor in graph.inputs]
        self._outputs = [indices[tensor] for tensor in graph.outputs]

    def invoke(self, sample: Sample) -> list[Array]:
        with _refusals():
            for index, values in zip(self._inputs, sample, strict=True):
                self._interpreter.set_tensor(index, values)
            self._interpreter.invoke()
            return [self._interpreter.get_tensor(index) for index in self._outputs]


class MicroReference:
    """One operator in TensorFlow Lite Micro. It is optional, so no artifact may depend on it."""

    def __init__(self, operator: Operator) -> None:
        try:
            from tflite_micro.python.tflite_micro import runtime
        except ImportError:
            raise CannotRunError("tflite-micro is not installed") from None
        alone = _alone(operator)
        model, graph = write_model(alone), alone.main
        self._output_count = len(graph.outputs)
        arena_size = 4 * sum(tensor.nbytes for tensor in graph.used_tensors()) + _MICRO_ARENA_SPARE
        with _refusals():
            self._interpreter = runtime.Interpreter.from_bytes(model, arena_size=arena_size)

    def invoke(self, sample: Sample) -> list[Array]:
        with _refusals():
            for index, values in enumerate(sample):
                self._interpreter.set_input(values, index)
            self._interpreter.invoke()
            return [self._interpreter.get_output(index).copy() for index in range(self._output_count)]


def run_model(model: bytes, samples: Sequence[Sample]) -> list[list[Array]]:
    """The outputs of one invocation for each sample, in turn."""
    reference = Reference(model)
    return [reference.invoke(sample) for sample in samples]


def _alone(operator: Operator) -> Model:
    alone = replace(operator, inputs=[_repaired(tensor) for tensor in operator.inputs])
    return Model([Subgraph(fed_inputs(alone), alone.outputs, [alone])])


def _repaired(tensor: Tensor) -> Tensor:
    """Old converters gave a bias the quantised axis of its weights, which only LiteRT refuses."""
    quantization = tensor.quantization
    if not tensor.is_constant or not quantization or quantization.axis < len(tensor.shape):
        return tensor
    return replace(tensor, quantization=replace(quantization, axis=0))


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise CannotRunError(" ".join(str(error).split())) from error
