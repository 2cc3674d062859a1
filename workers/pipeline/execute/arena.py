"""The memory of a compiled file, laid out as TensorFlow Lite Micro and the Ethos-U driver would."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from farm.spec.errors import ModelError
from workers.npu.commands import ARENA, CACHE, CONSTANTS, INPUTS, OUTPUTS
from workers.npu.hazards.access import Bytes
from workers.npu.hazards.layout import ALIGNMENT
from workers.npu.memory import Array
from workers.pipeline.graph.model import Operator, Tensor
from workers.pipeline.image import Image, Stream

MAX_BYTES = 2 << 30  # of all that is not constant
# TensorFlow Lite Micro lets these leave their input where it is.
ALIASING_OPERATORS = {"RESHAPE", "SQUEEZE", "EXPAND_DIMS"}


class Arena:
    """Planned tensors are views of one array, so any that overlap overwrite each other, as on a device."""

    def __init__(self, image: Image) -> None:
        self._separate_io = image.separate_io
        # With separate regions, Vela plans each operator's operands from 0, so the plan is no arena's.
        self.offsets = {} if self._separate_io else image.offsets
        if any(offset < 0 for offset in self.offsets.values()):
            raise ModelError("The file's allocation gives a tensor a negative offset.")
        size = max((offset + tensor.nbytes for tensor, offset in self.offsets.items()), default=0)
        caches = {stream.cache for stream in image.streams.values() if stream.cache}
        others = [*caches, *(tensor for tensor in image.arena_tensors if tensor not in self.offsets)]
        if size + sum(tensor.nbytes for tensor in others) > MAX_BYTES:
            raise ModelError(
                f"The file's tensors need more than {MAX_BYTES >> 30} GiB, the most that we check."
            )
        self.memory = np.zeros(size, np.uint8)
        self._views = {tensor: np.zeros(tensor.nbytes, np.uint8) for tensor in others}
        self._views |= {tensor: self.memory[at : at + tensor.nbytes] for tensor, at in self.offsets.items()}

    def bytes_of(self, tensor: Tensor) -> Bytes:
        return self._views[tensor] if tensor.data is None else np.frombuffer(tensor.data, np.uint8)

    def read(self, tensor: Tensor) -> Array:
        return self.bytes_of(tensor)[: tensor.nbytes].copy().view(tensor.dtype).reshape(tensor.shape)

    def write(self, tensor: Tensor, values: Array) -> None:
        self.bytes_of(tensor)[:] = np.ascontiguousarray(values, tensor.dtype).reshape(-1).view(np.uint8)

    @contextmanager
    def regions(self, operator: Operator, stream: Stream) -> Iterator[dict[int, Bytes]]:
        """What the operator's stream can address. Operands in separate regions are copied in and out."""
        regions = {
            CONSTANTS: np.frombuffer(stream.constants, np.uint8),
            ARENA: self._scratch(operator, stream),
        }
        if stream.cache:
            regions[CACHE] = self.bytes_of(stream.cache)
        if not self._separate_io:
            yield regions
            return
        regions[INPUTS], _ = self._packed(operator.inputs)
        regions[OUTPUTS], outputs = self._packed(operator.outputs)
        yield regions
        for tensor, view in zip(operator.outputs, outputs, strict=True):
            self.bytes_of(tensor)[:] = view

    def _scratch(self, operator: Operator, stream: Stream) -> Bytes:
        """The scratch with its operands: Vela sizes it as if a 64-bit result had 32 bits."""
        if stream.scratch not in self.offsets:
            return self.bytes_of(stream.scratch)
        planned = [
            each for each in (stream.scratch, *operator.inputs, *operator.outputs) if each in self.offsets
        ]
        end = max(self.offsets[each] + each.nbytes for each in planned)
        return self.memory[self.offsets[stream.scratch] : end]

    def _packed(self, tensors: Sequence[Tensor]) -> tuple[Bytes, list[Bytes]]:
        """Copies of the tensors, one after another in a new region."""
        starts = np.cumsum([0] + [tensor.nbytes + -tensor.nbytes % ALIGNMENT for tensor in tensors])
        region = np.zeros(starts[-1], np.uint8)
        views = [
            region[start : start + tensor.nbytes] for start, tensor in zip(starts, tensors, strict=False)
        ]
        for tensor, view in zip(tensors, views, strict=True):
            view[:] = self.bytes_of(tensor)
        return region, views
