"""How the channels of an operator's result depend on those of its operands. Channels are the last axis."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from workers.npu.memory import Array
from workers.pipeline.graph.model import ABSENT, Operator, Tensor

FUNCTIONS = {"QUANTIZE", "RELU", "RELU6", "LEAKY_RELU", "HARD_SWISH", "LOGISTIC", "TANH"}
BINARY = {"ADD", "SUB", "MUL"}
# Each value of the result lies between two of the same channel.
_BLENDS = {"MAX_POOL_2D", "AVERAGE_POOL_2D", "RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"}


class Tie(NamedTuple):
    """Channel `own[i]` of an operand makes channel `result[i]`, so the two stay or go together."""

    operand: Tensor
    own: Array
    result: Array


class Weighted:
    """A convolution or a dense layer."""

    def __init__(self, operator: Operator) -> None:
        self.x, self.weights, self.bias = (*operator.inputs, ABSENT)[:3]
        self.is_depthwise = operator.kind == "DEPTHWISE_CONV_2D"
        # Padding stands for the zero point, so at a border even a constant channel has two values.
        self.is_padded = (
            operator.kind != "FULLY_CONNECTED"
            and operator.options.padding == schema.Padding.SAME
            and self.weights.shape[1:3] != (1, 1)
        )

    @cached_property
    def sums(self) -> tuple[Array, Array]:
        """Of the positive weights and of the negative: by output and input channel, or else by channel."""
        assert self.weights.quantization
        taps = self.weights.values.astype(np.int16)
        taps -= self.weights.quantization.zero_point * (self.weights.dtype == "uint8")
        taps = taps.reshape(len(taps), -1, self.x.shape[-1])
        signed = (np.maximum(taps, 0), np.minimum(taps, 0))
        up, down = (each.sum(axis=1, dtype=np.float64) for each in signed)
        return (up[0], down[0]) if self.is_depthwise else (up, down)

    @property
    def biases(self) -> Array:
        return np.zeros(1) if self.bias is ABSENT else self.bias.values.ravel().astype(np.float64)

    @cached_property
    def may_overflow(self) -> Array:
        """For each output channel, whether a partial sum could leave 32 bits."""
        up, down = self.sums
        reach = (up - down).reshape(len(up), -1).sum(axis=1)
        return np.asarray(np.abs(self.biases) + 255 * reach >= 2**31)


class Link(NamedTuple):
    ties: list[Tie]
    weighted: Weighted | None = None

    @property
    def mixing(self) -> Weighted | None:
        """The layer, if each of its channels reads all of the input's."""
        return None if self.ties else self.weighted


def has_channels(tensor: Tensor) -> bool:
    quantization = tensor.quantization
    is_plain = quantization is not None and len(quantization.scales) == 1 and 0 < quantization.scale < np.inf
    return is_plain and tensor.dtype in ("int8", "uint8") and bool(tensor.shape) and tensor.size > 0


def link_of(operator: Operator) -> Link | None:
    """None for an operator that needs all its channels."""
    if len(operator.outputs) != 1 or not operator.inputs:
        return None
    kind, x, [y] = operator.kind, operator.inputs[0], operator.outputs
    operands = operator.inputs if kind in BINARY or kind == "CONCATENATION" else [x]
    if not all(map(has_channels, (*operands, y))) or any(each.is_variable for each in operands):
        return None
    if not all(each.is_constant for each in operator.inputs[len(operands) :]):
        return None
    if kind in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
        return _weighted_link(operator)
    ties = _ties(operator, operands, y)
    return Link(ties) if ties and not all(tie.operand.is_constant for tie in ties) else None


def _weighted_link(operator: Operator) -> Link | None:
    is_shuffled = bool(getattr(operator.options, "weightsFormat", 0))
    if len(operator.inputs) < 2 or operator.options is None or is_shuffled:
        return None
    x, weights, bias = (*operator.inputs, ABSENT)[:3]
    depth, is_dense = operator.outputs[0].shape[-1], operator.kind == "FULLY_CONNECTED"
    if weights.dtype != x.dtype or len(weights.shape) != (2 if is_dense else 4) or not weights.size:
        return None
    if not weights.quantization or len(weights.quantization.scales) not in (1, depth):
        return None
    if x.is_constant or (bias is not ABSENT and (bias.dtype, bias.size) != ("int32", depth)):
        return None
    first, last = weights.shape[0], weights.shape[-1]
    if operator.kind == "DEPTHWISE_CONV_2D":
        is_plain = first == 1 and last == depth == x.shape[-1]
        return Link([_shifted(x, 0)], Weighted(operator)) if is_plain else None
    is_ungrouped = last % x.shape[-1] == 0 if is_dense else last == x.shape[-1]
    return Link([], Weighted(operator)) if first == depth and is_ungrouped else None


def _ties(operator: Operator, operands: list[Tensor], y: Tensor) -> list[Tie]:
    kind, x, depth = operator.kind, operands[0], y.shape[-1]
    alike = [_shifted(each, 0) for each in operands if each.shape[-1] == depth]
    if kind in FUNCTIONS or kind in BINARY:
        return alike
    numbers: list[int] = (
        operator.inputs[-1].values.ravel().tolist()
        if kind in ("MEAN", "PAD") and len(operator.inputs) == 2
        else []
    )
    if kind == "MEAN" and len(numbers):
        return [] if any((axis + 1) % len(x.shape) == 0 for axis in numbers) else alike
    if any((each.dtype, each.quantization) != (y.dtype, y.quantization) for each in operands):
        return []
    if kind in _BLENDS:
        return alike
    if kind == "PAD" and len(numbers) > 1 and min(numbers) >= 0 and x.shape[-1] + sum(numbers[-2:]) == depth:
        return [_shifted(x, int(numbers[-2]))]
    if kind in ("RESHAPE", "SQUEEZE", "EXPAND_DIMS") and x.size == y.size and depth % x.shape[-1] == 0:
        return [Tie(x, np.arange(depth) % x.shape[-1], np.arange(depth))]
    if kind == "CONCATENATION" and operator.options is not None:
        if any(each.is_constant for each in operands):
            return []
        starts = np.cumsum([0, *(each.shape[-1] for each in operands)])
        return [*map(_shifted, operands, starts.tolist())] if starts[-1] == depth else alike
    return []


def _shifted(operand: Tensor, start: int) -> Tie:
    own = np.arange(operand.shape[-1])
    return Tie(operand, own, own + start)
