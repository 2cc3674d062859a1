"""TFLite's rescaling of integer sums. The simulator has its own, so that the two cannot share a fault."""

from functools import lru_cache

import numpy as np

from workers.npu.memory import Array


def _multiplier(scale: Array | float) -> tuple[Array, Array]:
    """A fraction of 2**31, and a power of two."""
    fraction, exponent = np.frexp(scale)
    whole = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carry = whole >> 31
    is_kept = exponent + carry >= -31
    return (whole >> carry) * is_kept, (exponent + carry) * is_kept


class Scaling:
    """Of 32-bit sums, by one scale or by one for each channel. It rounds twice."""

    def __init__(self, scale: Array | float) -> None:
        fraction, exponent = _multiplier(scale)
        self._factor, self._shift = fraction << np.maximum(exponent, 0), np.maximum(-exponent, 0)
        self._half = (1 << self._shift) >> 1
        self._borrow = -np.minimum(self._shift, 1)  # a negative half rounds away from zero

    def __call__(self, sums: Array) -> Array:
        values: Array = np.multiply(sums, self._factor, dtype=np.int64)
        values += 1 << 30
        values >>= 31
        values += (values >> 63) & self._borrow
        values += self._half
        values >>= self._shift
        return values


_scaling = lru_cache(maxsize=256)(Scaling)


def scaled(sums: Array, scale: float) -> Array:
    return _scaling(scale)(sums)


def scaled_wide(sums: Array, scale: float) -> Array:
    """Of 64-bit sums. It keeps 16 bits of the multiplier."""
    fraction, exponent = map(int, _multiplier(scale))
    shift = 15 - exponent
    result: Array = (sums * min((fraction + (1 << 15)) >> 16, 0x7FFF) + (1 << (shift - 1))) >> shift
    return result
