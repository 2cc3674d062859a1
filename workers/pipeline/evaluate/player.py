"""A compiled file or a source model, run on the user's samples."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from farm.spec.errors import ModelError, UsageError
from farm.spec.file_kinds import seems_compiled
from workers.npu.errors import NpuError
from workers.npu.memory import Array
from workers.npu.workload import mac_count
from workers.pipeline.execute.device import Device, SourceDevice
from workers.pipeline.execute.samples import TensorSpec, convert
from workers.pipeline.execute.user_samples import as_stored
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.tflite.source import load_source
from workers.pipeline.graph.model import Tensor

# A chunk is about half a second's work: less is mostly the job's own cost, and more balances badly.
_CHUNK_MACS = 2 << 30
_MACS_PER_STEP = 200_000  # what starting one kernel in the simulator takes as long as
_CHUNK_BYTES = 4 << 20  # of inputs and outputs


class Player:
    """Stacks of samples go in and come out: an array for each tensor, by sample and then in its shape."""

    def __init__(self, file: bytes) -> None:
        self._start = (
            partial(Device, read_image(file))
            if seems_compiled(file)
            else partial(SourceDevice, load_source(file), thorough=True)
        )
        self._device = self._start()
        self.model = self._device.image.model
        self.inputs, self.outputs = self.model.main.inputs, self.model.main.outputs
        self.has_state = any(
            tensor.is_variable or tensor.dtype == "resource" for tensor in self.model.tensors()
        )

    @property
    def chunk_samples(self) -> int:
        kernels = self._device.image.kernels
        work = sum(map(mac_count, kernels)) + _MACS_PER_STEP * (len(kernels) + len(self.model.main.operators))
        size = sum(tensor.nbytes for tensor in self.inputs + self.outputs)
        return max(min(_CHUNK_MACS // max(work, 1), _CHUNK_BYTES // max(size, 1)), 1)

    def stored(self, name: str, rows: Array, tensor: Tensor) -> Array:
        """The user's values for an input. Floats are real, and integers are as the model stores them."""
        spec, steps = _stacked(tensor, len(rows)), _stacked(self.quantised(tensor), len(rows))
        if tensor.is_float and rows.dtype == steps.dtype:
            return convert(rows, steps, spec)
        if rows.dtype == np.uint8 and spec.dtype == np.int8:  # its low values would fit, and be wrong
            raise UsageError(
                f"{name} is uint8, and the model takes int8 with scale {spec.scale:.9g} and zero point "
                f"{spec.zero_point}. Save it as floats, scaled as in training, or as the int8 values."
            )
        return as_stored(name, rows, spec)

    def quantised(self, tensor: Tensor) -> Tensor:
        """The integer tensor behind a float input or output, or else the tensor itself."""
        for each in self.model.main.operators if tensor.is_float else ():
            if each.kind == "QUANTIZE" and each.inputs[0] is tensor:
                return each.outputs[0]
            if each.kind == "DEQUANTIZE" and each.outputs[0] is tensor:
                return each.inputs[0]
        return tensor

    def play(self, stacks: Sequence[Array], keep_state: bool = False) -> list[Array]:
        """Unless state is kept from one to the next, each sample is a first inference."""
        results = []
        for number, sample in enumerate(zip(*stacks, strict=True)):
            if self.has_state and not (keep_state and number):
                self._device = self._start()
            try:
                results.append(self._device.invoke(list(sample)))
            except NpuError as error:
                raise ModelError(f"The simulator cannot run this file: {error}.") from None
            if missing := sorted({operator.label for operator in self._device.cpu.missing}):
                raise ModelError(
                    f"There is no reference kernel for {', '.join(missing)}, so it cannot be run."
                )
        return [np.stack(values) for values in zip(*results, strict=True)]


player_of = lru_cache(maxsize=2)(Player)  # a file and its source, from one chunk to the next


def converted(stack: Array, source: Tensor, target: Tensor) -> Array:
    """As the other tensor holds the same real values: --int-io makes a float edge integer."""
    return convert(stack, _stacked(source, len(stack)), _stacked(target, len(stack)))


def real(stack: Array, tensor: Tensor) -> Array:
    spec = TensorSpec.of(tensor)
    is_quantised = spec.scale and not tensor.is_float
    return (
        ((stack.astype(np.float64) - spec.zero_point) * spec.scale).astype(np.float32)
        if is_quantised
        else stack
    )


def batched(stack: Array) -> Array:
    """The samples along the model's own batch axis, if that has a length of 1."""
    return stack[:, 0] if stack.shape[1:2] == (1,) else stack


def _stacked(tensor: Tensor, count: int) -> TensorSpec:
    return TensorSpec.of(tensor)._replace(shape=(count, *tensor.shape))
