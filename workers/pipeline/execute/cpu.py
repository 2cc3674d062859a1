"""Run CPU operators one at a time, each on the most faithful kernel that there is for it."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from workers.npu.memory import Array
from workers.pipeline.execute.convolution import Convolution
from workers.pipeline.execute.in_float import InFloat
from workers.pipeline.execute.pitfalls import invoke_safely
from workers.pipeline.execute.recurrent import LSTM, Lstm, Svdf
from workers.pipeline.execute.reference import CannotRunError, MicroReference, Reference, fed_inputs
from workers.pipeline.execute.samples import Sample, TensorSpec, random_sample
from workers.pipeline.graph.model import Operator, Tensor
from workers.pipeline.image import HANDOVER

CpuKernel = Reference | MicroReference | InFloat | Lstm | Svdf | Convolution
_Loader = Callable[[Operator], CpuKernel]

_LOADERS: dict[str, list[_Loader]] = {
    LSTM: [Lstm, Reference],
    "SVDF": [Svdf, Reference],
    "CUSTOM": [Reference],
}


def stand_in(tensor: Tensor, invocation: int, seed: str) -> Array:
    """Seeded values in place of a result."""
    return random_sample([TensorSpec.of(tensor)], zlib.crc32(seed.encode(), invocation))[0]


class CpuKernels:
    def __init__(self, thorough: bool) -> None:
        """Thorough kernels take no short cut past LiteRT, and use tflite-micro if it is installed."""
        self._thorough = thorough
        self._loaded: dict[Operator, CpuKernel | None] = {}

    @property
    def missing(self) -> list[Operator]:
        """The operators met so far that no reference has a kernel for."""
        return [operator for operator, kernel in self._loaded.items() if kernel is None]

    @property
    def approximated(self) -> list[Operator]:
        """Those that ran in float, and so may be a step from what a device computes."""
        return [operator for operator, kernel in self._loaded.items() if isinstance(kernel, InFloat)]

    def run(self, operator: Operator, sample: Sample) -> list[Array] | None:
        """None if there is no kernel. Raises `CannotRunError` if the kernel refuses these values."""
        if operator in self._loaded:
            kernel = self._loaded[operator]
            return invoke_safely(operator, kernel.invoke, sample) if kernel else None
        self._loaded[operator] = None
        if operator.kind == HANDOVER or not (operator.inputs or operator.outputs):
            return None  # of ExecuTorch's operators only the names are known
        loaders = _LOADERS.get(operator.kind, [Reference, InFloat])
        # TensorFlow Lite Micro aborts on some operators that it cannot run, so it gets only custom ones.
        if self._thorough and operator.kind == "CUSTOM":
            loaders = [*loaders, MicroReference]
        if not self._thorough and operator.kind in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            loaders = [Convolution, *loaders]
        for load in loaders:
            with suppress(CannotRunError):  # some kernels refuse a type only when they are invoked
                kernel = load(_shaped_for(operator, sample))
                outputs = invoke_safely(operator, kernel.invoke, sample)
                self._loaded[operator] = kernel
                return outputs
        return None


def _shaped_for(operator: Operator, sample: Sample) -> Operator:
    shaped = {
        tensor: replace(tensor, shape=values.shape)
        for tensor, values in zip(fed_inputs(operator), sample, strict=True)
        if tensor.shape != values.shape
    }
    return replace(operator, inputs=[shaped.get(tensor, tensor) for tensor in operator.inputs])
