"""Multiplying by a real scale in integers, as TensorFlow Lite Micro does."""

import math

from workers.pipeline.execute.samples import Array


def _multiplier(scale: float) -> tuple[int, int]:
    """A fraction of 2**31, and a power of two."""
    fraction, exponent = math.frexp(scale)
    return math.floor(fraction * 2**31 + 0.5), exponent


def scaled(values: Array, scale: float) -> Array:
    """TFLite's rescaling of 32-bit sums, which rounds twice."""
    multiplier, exponent = _multiplier(scale)
    high = ((values << max(exponent, 0)) * multiplier + (1 << 30)) >> 31
    if exponent >= 0:
        return high
    rounded: Array = (high + (1 << (-exponent - 1)) - (high < 0)) >> -exponent
    return rounded


def scaled_wide(values: Array, scale: float) -> Array:
    """TFLite's rescaling of 64-bit sums, which keeps 16 bits of the multiplier."""
    multiplier, exponent = _multiplier(scale)
    shift = 15 - exponent
    return (values * min((multiplier + (1 << 15)) >> 16, 0x7FFF) + (1 << (shift - 1))) >> shift
