"""Run CPU operators one at a time, each as a model of its own on the reference kernels."""

import zlib
from contextlib import suppress
from dataclasses import replace

from workers.pipeline.execute.reference import CannotRunError, MicroReference, Reference
from workers.pipeline.execute.samples import Array, TensorSpec, random_sample
from workers.pipeline.formats.tflite.graph import Model, Operator, Subgraph, Tensor
from workers.pipeline.formats.tflite.write import write_model

# LiteRT rounds its gates unlike Vela and TensorFlow Lite Micro, and the state lets that grow without bound.
LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
# TensorFlow Lite Micro aborts on some operators that it cannot run, so it gets only those that need it.
_REFERENCES: dict[str, list[type[Reference | MicroReference]]] = {
    LSTM: [MicroReference, Reference],
    "SVDF": [Reference, MicroReference],
    "CUSTOM": [Reference, MicroReference],
}


def fed_inputs(operator: Operator) -> list[Tensor]:
    """The inputs that come from the arena. An operator keeps its own variables."""
    return [tensor for tensor in operator.inputs if not tensor.is_constant and not tensor.is_variable]


def stand_in(tensor: Tensor, invocation: int) -> Array:
    """Seeded values in place of a result, the same in every file that has this tensor."""
    return random_sample([TensorSpec.of(tensor)], zlib.crc32(tensor.name.encode(), invocation))[0]


class CpuKernels:
    def __init__(self) -> None:
        self._loaded: dict[Operator, Reference | MicroReference | None] = {}

    @property
    def missing(self) -> list[Operator]:
        """The operators met so far that no reference has a kernel for."""
        return [operator for operator, kernel in self._loaded.items() if kernel is None]

    def drifts(self, operator: Operator) -> bool:
        """Whether its results can be far from a correct file's."""
        return operator.kind == LSTM and isinstance(self._loaded.get(operator), Reference)

    def run(self, operator: Operator, inputs: dict[Tensor, Array]) -> list[Array] | None:
        """None if there is no kernel. Raises `CannotRunError` if the kernel refuses these values."""
        sample = list(inputs.values())
        if operator in self._loaded:
            kernel = self._loaded[operator]
            return kernel.invoke(sample) if kernel else None
        self._loaded[operator] = None
        model = _alone(operator)
        for reference in _REFERENCES.get(operator.kind, [Reference]):
            with suppress(CannotRunError):  # some kernels refuse a type only when they are invoked
                kernel = reference(model)
                outputs = kernel.invoke(sample)
                self._loaded[operator] = kernel
                return outputs
        return None


def _alone(operator: Operator) -> bytes:
    alone = replace(operator, inputs=[_repaired(tensor) for tensor in operator.inputs])
    return write_model(Model([Subgraph(list(dict.fromkeys(fed_inputs(alone))), alone.outputs, [alone])]))


def _repaired(tensor: Tensor) -> Tensor:
    """Old converters gave a bias the quantised axis of its weights, which only LiteRT refuses."""
    quantization = tensor.quantization
    if not tensor.is_constant or not quantization or quantization.axis < len(tensor.shape):
        return tensor
    return replace(tensor, quantization=replace(quantization, axis=0))
