"""Run a model on the reference kernels: LiteRT's, or TensorFlow Lite Micro's where that is installed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from farm.spec.errors import ModelError
from workers.pipeline.execute.samples import Array, Sample
from workers.pipeline.formats.tflite.graph import Operator
from workers.pipeline.formats.tflite.read import read_model

_MICRO_ARENA_SPARE = 1 << 20
_COMPARISONS = {"EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"}


class CannotRunError(ModelError):
    """The reference kernels refuse this model, or this input."""


class Reference:
    """A model loaded in LiteRT. Its state carries over from each invocation to the next."""

    def __init__(self, model: bytes) -> None:
        for operator in read_model(model).operators():
            if _is_mishandled(operator):
                raise CannotRunError(f"LiteRT has no sound {operator.kind} for these types")
        with _refusals():
            self._interpreter = Interpreter(
                model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
            )
            self._interpreter.allocate_tensors()
        self._inputs = self._interpreter.get_input_details()
        self._outputs = self._interpreter.get_output_details()

    def invoke(self, sample: Sample) -> list[Array]:
        with _refusals():
            for details, values in zip(self._inputs, sample, strict=True):
                self._interpreter.set_tensor(details["index"], values)
            self._interpreter.invoke()
            return [self._interpreter.get_tensor(details["index"]) for details in self._outputs]


class MicroReference:
    """The same in TensorFlow Lite Micro. It is optional, so nothing that shapes an artifact may use it."""

    def __init__(self, model: bytes) -> None:
        try:
            from tflite_micro.python.tflite_micro import runtime
        except ImportError:
            raise CannotRunError("tflite-micro is not installed") from None
        graph = read_model(model).main
        self._output_count = len(graph.outputs)
        arena_size = 4 * sum(tensor.nbytes for tensor in graph.tensors) + _MICRO_ARENA_SPARE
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


def _is_mishandled(operator: Operator) -> bool:
    """Whether LiteRT accepts the operator, but then gets it wrong."""
    if operator.kind == "SVDF":  # it takes the state for 16-bit, and writes beyond its end
        return operator.inputs[-1].dtype == "int8"
    if operator.kind == "PRELU":  # it takes the slopes for 8-bit
        return operator.inputs[-1].dtype == "int16"
    if operator.kind in _COMPARISONS:  # it ignores the scales of 16-bit operands
        return (
            operator.inputs[0].dtype == "int16" and len({each.quantization for each in operator.inputs}) > 1
        )
    return False


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise CannotRunError(" ".join(str(error).split())) from error
