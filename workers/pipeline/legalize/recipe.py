"""Writes the operators of a rewrite, working out the shape of each result."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike

from farm.spec.errors import ModelError
from workers.pipeline.formats.tflite.graph import Operator, Quantization, Tensor, constant
from workers.pipeline.legalize.rule import Rewrite

MAX_PARTS = 1024  # of a concatenation: each is an NPU operation, and takes flash


class Recipe:
    """A step that would change nothing is left out."""

    def __init__(self, output: Tensor) -> None:
        self._output = output
        self._operators: list[Operator] = []

    def add(
        self,
        kind: str,
        inputs: Sequence[Tensor],
        shape: Sequence[int],
        options: Any = None,
        like: Tensor | None = None,
    ) -> Tensor:
        """The result has the type and quantisation of `like`, or else of the first input."""
        like = like or inputs[0]
        result = Tensor(
            f"{self._output.name}/{len(self._operators)}", like.dtype, tuple(shape), like.quantization
        )
        self._operators.append(Operator(kind, list(inputs), [result], options))
        return result

    def constant(
        self, values: ArrayLike, dtype: str = "int32", quantization: Quantization | None = None
    ) -> Tensor:
        name = f"{self._output.name}/{len(self._operators)}/operand"
        return constant(name, np.asarray(values).astype(dtype), quantization)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if tuple(shape) == x.shape else self._reshape(x, shape)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        shape = [x.shape[axis] for axis in order]
        moving = [axis for axis in order if x.shape[axis] > 1]
        if moving == sorted(moving):
            return self.reshape(x, shape)
        signed = self.retype(x, "int8") if x.dtype == "uint8" else x  # Regor would clamp uint8 values to 127
        moved = self.add("TRANSPOSE", [signed, self.constant(order)], shape, schema.TransposeOptionsT())
        return self.retype(moved, x.dtype)

    def retype(self, x: Tensor, dtype: str) -> Tensor:
        """The same real values in the other 8-bit type."""
        if dtype == x.dtype:
            return x
        assert x.quantization
        result = self.add("QUANTIZE", [x], x.shape)
        zero_point = x.quantization.zero_point + (128 if dtype == "uint8" else -128)
        result.dtype, result.quantization = dtype, Quantization(x.quantization.scales, (zero_point,))
        return result

    def relabel(self, x: Tensor, quantization: Quantization | None) -> Tensor:
        """The same integers under another quantisation. Regor drops a transpose that moves nothing."""
        order = self.constant(range(len(x.shape)))
        result = self.add("TRANSPOSE", [x, order], x.shape, schema.TransposeOptionsT())
        result.quantization = quantization
        return result

    def slice(self, x: Tensor, begin: Sequence[int], shape: Sequence[int]) -> Tensor:
        if tuple(shape) == x.shape:
            return x
        return self.add(
            "SLICE", [x, self.constant(begin), self.constant(shape)], shape, schema.SliceOptionsT()
        )

    def part(self, x: Tensor, axis: int, start: int, size: int) -> Tensor:
        begin, shape = [0] * len(x.shape), list(x.shape)
        begin[axis], shape[axis] = start, size
        return self.slice(x, begin, shape)

    def take(self, x: Tensor, axis: int, indices: Sequence[int]) -> Tensor:
        """One slice for each run of consecutive indices, joined."""
        runs = np.split(np.asarray(indices), np.flatnonzero(np.diff(indices) != 1) + 1)
        return self.concat([self.part(x, axis, int(run[0]), len(run)) for run in runs], axis)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        if len(parts) > MAX_PARTS:
            raise ModelError(f"it would take {len(parts):,} copies, and the limit is {MAX_PARTS:,}")
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.add("CONCATENATION", parts, shape, schema.ConcatenationOptionsT(axis))

    def pad(self, x: Tensor, amounts: Sequence[tuple[int, int]]) -> Tensor:
        shape = tuple(before + size + after for size, (before, after) in zip(x.shape, amounts, strict=True))
        return (
            x
            if shape == x.shape
            else self.add("PAD", [x, self.constant(amounts)], shape, schema.PadOptionsT())
        )

    def finish(self, x: Tensor, table: bytes | None = None) -> Rewrite:
        """Make `x`, in the right shape, the output."""
        if x.shape != self._output.shape or not self._operators or self._operators[-1].outputs != [x]:
            self._reshape(x, self._output.shape)
        self._operators[-1].outputs = [self._output]
        return Rewrite(self._operators, table)

    def _reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return self.add("RESHAPE", [x, self.constant(shape)], shape, schema.ReshapeOptionsT(list(shape)))
