"""What LiteRT's integer kernels accept, but then get wrong or abort the process on."""

from collections.abc import Callable

import numpy as np

from workers.npu.memory import Array
from workers.pipeline.execute.samples import Sample, TensorSpec
from workers.pipeline.graph.model import Operator

COMPARISONS = {"EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"}
_BYTES = ("int8", "uint8")
# An 8-bit softmax shifts by more than 31 bits once a row's exponentials add up to 512.
_LARGEST_SOFTMAX_SUM = 511.9


def is_mishandled(operator: Operator) -> bool:
    """Whether LiteRT must not be given the operator at all."""
    if not operator.inputs or not operator.outputs:
        return False
    kind, dtype = operator.kind, operator.inputs[0].dtype
    if kind == "SVDF":  # it takes the state for 16-bit, and writes beyond its end
        return operator.inputs[-1].dtype == "int8"
    if kind == "PRELU":  # it takes the slopes for 8-bit
        return operator.inputs[-1].dtype == "int16"
    if dtype not in (*_BYTES, "int16"):
        return False
    scales = [each.quantization.scale if each.quantization else 0 for each in operator.inputs]
    output = operator.outputs[0].quantization
    if kind in COMPARISONS:  # it ignores the scales of 16-bit operands, and aborts on others from 1 up
        differ = len({each.quantization for each in operator.inputs}) > 1
        return differ if dtype == "int16" else max(scales) >= 1
    if kind == "NEG" and output:  # it negates the stored values, whatever they stand for
        return TensorSpec.of(operator.inputs[0])[2:] != (output.scale, -output.zero_point)
    if kind == "SQUARED_DIFFERENCE" and output:  # it aborts unless the last multiplier is below 1
        return (2 * max(scales)) ** 2 >= output.scale * 2**14 and dtype == "int8"
    if kind in ("ADD", "SUB") and output:  # it aborts unless the last multiplier is below 1
        return 2 * max(scales) >= output.scale * 2 ** (15 if dtype == "int16" else 20)
    if kind == "SOFTMAX" and dtype in _BYTES:  # it aborts unless the first multiplier is above 1
        return bool(scales[0] * getattr(operator.options, "beta", 0) <= 2**-26)
    return False


def invoke_safely(operator: Operator, invoke: Callable[[Sample], list[Array]], sample: Sample) -> list[Array]:
    """The operator's results, with the values that its kernel cannot take kept from it."""
    if not sample or sample[-1].dtype.kind not in "iu" or operator.inputs[-1].is_constant:
        return invoke(sample)
    if operator.kind == "SOFTMAX" and operator.outputs[0].dtype in _BYTES and sample[0].shape[-1] > 511:
        return [_softmax(operator, invoke, sample[0])]
    if operator.kind in ("RSQRT", "SQRT"):  # a negative number has no root, and counts as zero
        return invoke([np.maximum(sample[0], TensorSpec.of(operator.inputs[0]).zero_point)])
    if operator.kind == "NEG" and operator.outputs[0].quantization and not is_mishandled(operator):
        # The lowest value would wrap around.
        return invoke([np.maximum(sample[0], np.iinfo(sample[0].dtype).min + 1)])
    if operator.kind == "DIV":  # a divisor of zero counts as one step
        zero = TensorSpec.of(operator.inputs[1]).zero_point
        beside = zero + 1 if zero < np.iinfo(sample[-1].dtype).max else zero - 1
        return invoke([*sample[:-1], np.where(sample[-1] == zero, beside, sample[-1])])
    return invoke(sample)


def _softmax(operator: Operator, invoke: Callable[[Sample], list[Array]], values: Array) -> Array:
    """In a row with so large a sum, every probability rounds to zero. The kernel gets another row instead."""
    scale = TensorSpec.of(operator.inputs[0]).scale * operator.options.beta
    below_peak = values.astype(np.float64) - values.max(axis=-1, keepdims=True)
    is_flat = np.exp(below_peak * scale).sum(axis=-1) > _LARGEST_SOFTMAX_SUM
    result = np.full(values.shape, np.iinfo(operator.outputs[0].dtype).min, operator.outputs[0].dtype)
    if is_flat.all():
        return result
    is_flat, safe_row = is_flat[..., None], values[~is_flat][0]
    return np.where(is_flat, result, invoke([np.where(is_flat, safe_row, values)])[0])
