"""The memory of a compiled file, laid out as TensorFlow Lite Micro and the Ethos-U driver would."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from farm.spec.errors import ModelError
from workers.npu.commands import ARENA, CACHE, CONSTANTS, INPUTS, OUTPUTS
from workers.npu.hazards.access import Bytes
from workers.npu.hazards.layout import ALIGNMENT
from workers.pipeline.execute.program import Program
from workers.pipeline.execute.samples import Array
from workers.pipeline.formats.tflite.compiled import NpuOperator, arena_offsets, caches
from workers.pipeline.formats.tflite.graph import Tensor

MAX_BYTES = 2 << 30  # of all that is not constant
# TensorFlow Lite Micro lets these leave their input where it is.
ALIASING_OPERATORS = {"RESHAPE", "SQUEEZE", "EXPAND_DIMS"}


class Arena:
    """Planned tensors are views of one array, so any that overlap overwrite each other, as on a device."""

    def __init__(self, program: Program) -> None:
        model, self._separate_io = program.model, program.separate_io
        # With separate regions, Vela plans each operator's operands from 0, so the plan is no arena's.
        plan = {} if self._separate_io else arena_offsets(model)
        outside = caches(model)
        self.offsets = {
            tensor: offset
            for tensor, offset in plan.items()
            if tensor not in outside and not tensor.is_constant
        }
        if any(offset < 0 for offset in self.offsets.values()):
            raise ModelError("The file's allocation gives a tensor a negative offset.")
        size = max((offset + tensor.nbytes for tensor, offset in self.offsets.items()), default=0)
        others = [
            tensor for tensor in model.tensors() if tensor not in self.offsets and not tensor.is_constant
        ]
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
    def regions(self, npu: NpuOperator) -> Iterator[dict[int, Bytes]]:
        """What the operator's stream can address. Operands in separate regions are copied in and out."""
        regions = {CONSTANTS: self.bytes_of(npu.constants), ARENA: self._scratch(npu)}
        if npu.has_cache:
            regions[CACHE] = self.bytes_of(npu.fast_scratch)
        if not self._separate_io:
            yield regions
            return
        regions[INPUTS], _ = self._packed(npu.inputs)
        regions[OUTPUTS], outputs = self._packed(npu.outputs)
        yield regions
        for tensor, view in zip(npu.outputs, outputs, strict=True):
            self.bytes_of(tensor)[:] = view

    def _scratch(self, npu: NpuOperator) -> Bytes:
        """It takes in the operands: Vela sizes the scratch as if a 64-bit result had 32 bits."""
        if npu.scratch not in self.offsets:
            return self.bytes_of(npu.scratch)
        planned = [tensor for tensor in (npu.scratch, *npu.inputs, *npu.outputs) if tensor in self.offsets]
        return self.memory[
            self.offsets[npu.scratch] : max(self.offsets[each] + each.nbytes for each in planned)
        ]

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
