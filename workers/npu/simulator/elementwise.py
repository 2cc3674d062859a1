"""Elementwise operations, with their scaling."""

from collections.abc import Callable

import numpy as np

from workers.npu.commands import FeatureMap, Kernel, Scale, Upscale
from workers.npu.errors import NotModelledError
from workers.npu.memory import Array
from workers.npu.simulator.rescale import Rescaler, rescaler
from workers.npu.simulator.windows import centred, input_peak

UNBOUNDED = 1 << 63
_WORD = 0xFFFFFFFF

_Binary = Callable[[Array, Array], Array]
_ARITHMETIC: dict[str, _Binary] = {
    "MUL": np.multiply,
    "ADD": np.add,
    "SUB": np.subtract,
    "MIN": np.minimum,
    "MAX": np.maximum,
}
_COMPARISONS: dict[str, _Binary] = {
    "CMP_EQ": np.equal,
    "CMP_NE": np.not_equal,
    "CMP_GE": np.greater_equal,
    "CMP_GT": np.greater,
}
_BITWISE: dict[str, _Binary] = {
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "AND_NOT": lambda a, b: a & ~b,
}


def elementwise(kernel: Kernel, ifm: Array, ifm2: Array | None, is_u85: bool) -> Array:
    """An elementwise kernel's scaled result, before the output's zero point."""
    if kernel.window.upscale is not Upscale.NONE:
        raise NotModelledError("an elementwise operation on an upscaled input")
    a = centred(ifm, kernel.ifm)
    if ifm2 is None:
        result = _unary(kernel, a, is_u85)
    else:
        assert kernel.ifm2
        result = _binary(kernel, a, centred(ifm2, kernel.ifm2), is_u85)
    return result if result.shape == kernel.shape else np.broadcast_to(result, kernel.shape).copy()


def _scaled(values: Array, feature_map: FeatureMap, scale: Scale) -> Array:
    return rescaler(scale)(values, input_peak(feature_map))


def _scaled_peak(feature_map: FeatureMap, scale: Scale) -> int:
    return (input_peak(feature_map) * scale.multiplier >> scale.shift) + 1


def _unary(kernel: Kernel, values: Array, is_u85: bool) -> Array:
    arithmetic = kernel.arithmetic
    if kernel.mode == "CLZ":
        _, bit_lengths = np.frexp(values & _WORD)
        return np.asarray(32 - bit_lengths, np.int64)
    if kernel.mode == "NOT":
        return ~values
    if kernel.mode == "ABS":
        return rescaler(arithmetic.ofm_scale)(
            np.abs(_scaled(values, kernel.ifm, arithmetic.ifm_scale)), UNBOUNDED
        )
    negative = _scaled(values.copy(), kernel.ifm, arithmetic.ifm2_scale if is_u85 else arithmetic.ofm_scale)
    result = np.where(values < 0, negative, _scaled(values.copy(), kernel.ifm, arithmetic.ifm_scale))
    return rescaler(arithmetic.ofm_scale)(result, UNBOUNDED) if is_u85 else result


def _binary(kernel: Kernel, a: Array, b: Array, is_u85: bool) -> Array:
    assert kernel.ifm2
    arithmetic, mode = kernel.arithmetic, kernel.mode
    a, b = _scaled(a, kernel.ifm, arithmetic.ifm_scale), _scaled(b, kernel.ifm2, arithmetic.ifm2_scale)
    if arithmetic.swap_operands:
        a, b = b, a
    if mode in _ARITHMETIC:
        first = _scaled_peak(kernel.ifm, arithmetic.ifm_scale)
        second = _scaled_peak(kernel.ifm2, arithmetic.ifm2_scale)
        peak = first * second if mode == "MUL" else first + second
        return rescaler(_output_scale(kernel, is_u85))(_ARITHMETIC[mode](a, b), peak)
    if mode in _COMPARISONS:
        return -_COMPARISONS[mode](a, b).astype(np.int64)
    if mode in _BITWISE:
        return _BITWISE[mode](a, b)
    return _divide(a, b) if mode == "DIV" else _shift(kernel, a, b)


def _output_scale(kernel: Kernel, is_u85: bool) -> Scale:
    scale = kernel.arithmetic.ofm_scale
    if not is_u85 and kernel.mode in ("MIN", "MAX"):
        return Scale()
    if kernel.ifm.element_size == 4 and (kernel.mode == "MUL" or not is_u85):
        return Scale(1, scale.shift, scale.rounding, scale.double_round)  # no room for a multiplier
    return scale


def _divide(a: Array, b: Array) -> Array:
    if not b.all():
        raise NotModelledError("division by zero")
    quotient: Array = np.abs(a) // np.abs(b) * np.sign(a) * np.sign(b)
    return quotient


def _shift(kernel: Kernel, values: Array, amounts: Array) -> Array:
    if amounts.min() < 0 or amounts.max() > 63:
        raise NotModelledError("a shift by less than 0 or more than 63 bits")
    if kernel.mode == "SHL":
        return values << amounts
    if kernel.mode == "LSR":
        unsigned: Array = values & (1 << 8 * kernel.ifm.element_size) - 1
        return unsigned >> amounts
    values = np.broadcast_to(values, np.broadcast_shapes(values.shape, amounts.shape)).copy()
    return Rescaler(1, amounts, kernel.arithmetic.ofm_scale.rounding)(values, input_peak(kernel.ifm))
