"""Writes the operators of a rewrite, working out the shape of each result."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike

from workers.pipeline.graph.model import ABSENT, Operator, Quantization, Tensor, constant
from workers.pipeline.legalize.operands import MISFIT, integers, quantization_of, require
from workers.pipeline.legalize.rule import Rewrite

MAX_PARTS = 1024  # of a concatenation: each is an NPU operation, and takes flash


def check_copies(count: int) -> None:
    require(count <= MAX_PARTS, f"it would take {count:,} copies, and the limit is {MAX_PARTS:,}")


def shifted(x: Tensor, dtype: str) -> Quantization:
    """The quantisation of `x` in the other 8-bit type."""
    quantization = quantization_of(x)
    return Quantization(quantization.scales, (quantization.zero_point + (128 if dtype == "uint8" else -128),))


class Recipe:
    """A step that would change nothing is left out. One that cannot be made raises `DeclinedError`."""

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
        if x.is_constant and math.prod(shape) == x.size:
            return replace(x, name=f"{x.name}/reshaped", shape=tuple(shape), signature=None)
        return x if tuple(shape) == x.shape else self._reshape(x, shape)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        shape = [x.shape[axis] for axis in order]
        moving = [axis for axis in order if x.shape[axis] > 1]
        if moving == sorted(moving):
            return self.reshape(x, shape)
        signed = self.retype(x, "int8") if x.dtype == "uint8" else x  # Regor would clamp uint8 values to 127
        moved = self.add("TRANSPOSE", [signed, self.constant(order)], shape, schema.TransposeOptionsT())
        return self.retype(moved, x.dtype)

    def as_rows(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        """A matrix with these axes of `x` along each row, and a row for each index of the others."""
        sizes: list[int] = []
        in_row: list[bool] = []
        for axis, size in enumerate(x.shape):  # neighbours that move together are merged
            if size > 1 and in_row[-1:] == [axis in axes]:
                sizes[-1] *= size
            elif size > 1:
                sizes.append(size)
                in_row.append(axis in axes)
        order = sorted(range(len(sizes)), key=in_row.__getitem__)
        length = math.prod(x.shape[axis] for axis in axes)
        moved = x if order == sorted(order) else self.transpose(self.reshape(x, sizes), order)
        return self.reshape(moved, (x.size // length, length))

    def bias(self, bias: Tensor, x: Tensor, weights: Quantization, depth: int) -> Tensor:
        """For a convolution of `x` with `depth` channels: `bias`, repeated to fill them, or else zeros."""
        scales = tuple(scale * quantization_of(x).scale for scale in weights.scales)
        values = [0] if bias is ABSENT else integers(bias, "biases")
        dtype = bias.dtype if bias is not ABSENT else "int64" if x.dtype == "int16" else "int32"
        return self.constant(np.resize(values, depth), dtype, Quantization(scales, (0,) * len(scales)))

    def retype(self, x: Tensor, dtype: str) -> Tensor:
        """The same real values in the other 8-bit type."""
        if dtype == x.dtype:
            return x
        quantization = shifted(x, dtype)
        if x.is_constant:
            return self.constant(x.values.view("uint8") ^ 128, dtype, quantization)
        result = self.add("QUANTIZE", [x], x.shape)
        result.dtype, result.quantization = dtype, quantization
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

    def every(self, x: Tensor, axis: int, start: int, count: int, step: int) -> Tensor:
        """`count` lines of an image, `step` apart. They are first in their groups once `x` is reshaped."""
        if step == 1 or count == 1:
            return self.part(x, axis, start, count)
        first = min(start, x.shape[axis] - count * step)
        require(first >= 0, MISFIT)
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        groups = self.reshape(
            self.part(x, axis, first, count * step), (*before, count, step * after[0], *after[1:])
        )
        return self.part(groups, axis + 1, (start - first) * after[0], after[0])

    def split(self, x: Tensor, count: int, axis: int) -> list[Tensor]:
        size = x.shape[axis] // count
        return [self.part(x, axis, index * size, size) for index in range(count)]

    def take(self, x: Tensor, axis: int, indices: Sequence[int]) -> Tensor:
        """One slice for each run of consecutive indices, joined."""
        runs = np.split(np.asarray(indices), np.flatnonzero(np.diff(indices) != 1) + 1)
        check_copies(len(runs))
        return self.concat([self.part(x, axis, int(run[0]), len(run)) for run in runs], axis)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        check_copies(len(parts))
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.add("CONCATENATION", parts, shape, schema.ConcatenationOptionsT(axis))

    def pad(self, x: Tensor, amounts: Sequence[tuple[int, int]], filler: int | None = None) -> Tensor:
        """`filler` is a stored value, in place of the zero point."""
        shape = tuple(before + size + after for size, (before, after) in zip(x.shape, amounts, strict=True))
        if shape == x.shape:
            return x
        if filler is None:
            return self.add("PAD", [x, self.constant(amounts)], shape, schema.PadOptionsT())
        inputs = [x, self.constant(amounts), self.constant([filler], x.dtype, x.quantization)]
        return self.add("PADV2", inputs, shape, schema.PadV2OptionsT())

    def finish(self, x: Tensor, table: bytes | None = None, *, rounds: bool = False) -> Rewrite:
        """Make `x`, in the right shape, the output."""
        if x.shape != self._output.shape or not self._operators or self._operators[-1].outputs != [x]:
            self._reshape(x, self._output.shape)
        self._operators[-1].outputs = [self._output]
        return Rewrite(self._operators, table, rounds)

    def _reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        require(math.prod(shape) == x.size, MISFIT)
        return self.add("RESHAPE", [x, self.constant(shape)], shape, schema.ReshapeOptionsT(list(shape)))
