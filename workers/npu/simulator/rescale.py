"""Multiplying by a fixed-point scale, in each of the hardware's rounding modes."""

from functools import lru_cache

import numpy as np

from workers.npu.commands import Rounding, Scale
from workers.npu.memory import Array

_ROOM = (1 << 62) - (1 << 31)  # a product below this, plus any rounding term, fits in 64 bits


class Rescaler:
    """value -> ((value + bias) * multiplier + rounding term) >> shift. Each may be one number or an array.

    With `rectified`, the caller promises to treat all results at or below zero alike. Negative products
    then need no rounding term of their own, which saves half of the passes.
    """

    def __init__(
        self,
        multiplier: Array | int,
        shift: Array | int,
        rounding: Rounding,
        double_round: int = 0,
        bias: Array | int = 0,
        rectified: bool = False,
    ) -> None:
        term, negative_term = _rounding_terms(np.asarray(shift, np.int64), rounding, double_round)
        self._safe = _ROOM // max(int(np.asarray(multiplier).max()), 1) - int(np.abs(bias).max())
        self._negative_extra = None if rectified else _operand(negative_term - term, 0)
        if self._negative_extra is None and self._safe > 0:  # the sign is not needed, so one addition will do
            bias, term = 0, term + bias * multiplier
        self._bias, self._multiplier = _operand(bias, 0), _operand(multiplier, 1)
        self._shift, self._term = _operand(shift, 0), _operand(term, 0)

    def __call__(self, values: Array, peak: int) -> Array:
        """Scales `values`, which are int64, at most `peak` in size, and may be overwritten."""
        if peak >= self._safe and int(np.abs(values).max()) >= self._safe:
            return np.clip(self._apply(values.astype(object)), -_ROOM, _ROOM).astype(np.int64)
        return self._apply(values)

    def _apply(self, values: Array) -> Array:
        if self._bias is not None:
            values += self._bias
        if self._multiplier is not None:
            values *= self._multiplier
        if self._negative_extra is not None:
            extra = values >> 127 if values.dtype == object else values >> 63
            extra &= self._negative_extra
            values += extra
        if self._term is not None:
            values += self._term
        if self._shift is not None:
            values >>= self._shift
        return values


@lru_cache(maxsize=4096)
def rescaler(scale: Scale) -> Rescaler:
    return Rescaler(scale.multiplier, scale.shift, scale.rounding, scale.double_round)


def _operand(values: Array | int, neutral: int) -> Array | None:
    """A step's operand: None if it changes nothing, and one number if all are equal. Both are quicker."""
    array = np.asarray(values, np.int64)
    first = array.flat[0]
    if array.ndim and np.count_nonzero(array != first):
        return array
    return None if first == neutral else np.asarray(first)


def _rounding_terms(shift: Array, rounding: Rounding, double_round: int) -> tuple[Array, Array]:
    """What is added before the shift to a product that is not negative, and to one that is."""
    half = (shift > 0) << np.maximum(shift - 1, 0)
    match rounding:
        case Rounding.DOUBLE | Rounding.DOUBLE_ASYMMETRIC:
            first = (shift > 31 - double_round) * ((1 << 30) >> double_round)
            return half + first, half - first if rounding is Rounding.DOUBLE else half + first
        case Rounding.NATURAL:
            return half, half
        case Rounding.SYMMETRIC:
            return half, np.maximum(half - 1, 0)
        case Rounding.TRUNCATE:
            return 0 * half, half + np.maximum(half - 1, 0)
        case Rounding.FLOOR:
            return 0 * half, 0 * half
