"""Reads the operands of an operator for a rule, and declines those that the rule cannot use."""

from typing import Any

import numpy as np

from farm.spec.build import Shape
from workers.pipeline.execute.samples import Array
from workers.pipeline.formats.tflite.graph import ABSENT, Operator, Quantization, Tensor
from workers.pipeline.legalize.rule import DeclinedError

MISFIT = "its operands do not fit the shape of its result"


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise DeclinedError(otherwise)


def operands(operator: Operator, count: int, optional: int = 0) -> list[Tensor]:
    """Exactly `count` inputs, of which the last `optional` may be `ABSENT`."""
    inputs, needed = operator.inputs, count - optional
    require(needed <= len(inputs) <= count, f"it has {len(inputs)} operands, where {count} are expected")
    require(all(each.size for each in inputs[:needed] + operator.outputs), "one of its tensors is empty")
    return inputs + [ABSENT] * (count - len(inputs))


def options_of(operator: Operator, table: type) -> Any:
    require(isinstance(operator.options, table), "its options are missing, or are another operator's")
    return operator.options


def integers(tensor: Tensor, what: str) -> Array:
    require(tensor.is_constant, f"it needs constant {what}")
    require(tensor.dtype in ("int16", "int32", "int64"), f"it needs whole numbers as {what}")
    return tensor.values


def axes_of(x: Tensor, axes: list[int]) -> list[int]:
    """Counted from the front, in order, and once each."""
    rank = len(x.shape)
    require(axes and all(-rank <= axis < rank for axis in axes), f"its input lacks the axes {axes}")
    return sorted({axis % rank for axis in axes})


def flat_indices(indices: Tensor, shape: Shape) -> list[int]:
    """For GATHER_ND and SCATTER_ND: each row of `indices` as one position in the first axes of `shape`."""
    values = integers(indices, "indices")
    require(indices.shape and indices.shape[-1] <= len(shape), MISFIT)
    rows, sizes = values.reshape(-1, indices.shape[-1]), shape[: indices.shape[-1]]
    require(((rows >= 0) & (rows < sizes)).all(), "one of its indices is out of range")
    positions: list[int] = np.ravel(np.ravel_multi_index(tuple(rows.T), sizes)).tolist()
    return positions


def image_shape(x: Tensor) -> Shape:
    require(len(x.shape) == 4, f"{x.name!r} has {len(x.shape)} axes, not 4")
    return x.shape


def quantization_of(x: Tensor) -> Quantization:
    if x.quantization is None or x.dtype not in ("int8", "uint8", "int16"):
        raise DeclinedError(f"{x.name!r} is not quantised to 8 or 16 bits")
    return x.quantization


def weight_values(weights: Tensor) -> Array:
    require(weights.is_constant, "it needs constant weights")
    quantization_of(weights)
    return weights.values
