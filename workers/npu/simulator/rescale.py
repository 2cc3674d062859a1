"""Multiplying by a fixed-point scale, in each of the hardware's rounding modes."""

from functools import lru_cache

import numpy as np

from workers.npu.commands import Rounding, Scale
from workers.npu.errors import NotModelledError
from workers.npu.memory import Array

_ROOM = 1 << 62  # a product below this, plus any rounding term, fits in 64 bits


class Rescaler:
    """value -> ((value + bias) * multiplier + rounding term) >> shift. Each may be one number or an array."""

    def __init__(
        self,
        multiplier: Array | int,
        shift: Array | int,
        rounding: Rounding,
        double_round: int = 0,
        bias: Array | int = 0,
    ) -> None:
        term, negative_term = _rounding_terms(np.asarray(shift, np.int64), rounding, double_round)
        self._bias, self._multiplier = _operand(bias, 0), _operand(multiplier, 1)
        self._shift, self._term = _operand(shift, 0), _operand(term, 0)
        self._negative_extra = _operand(negative_term - term, 0)
        self._safe = _ROOM // max(int(np.max(multiplier)), 1) - int(np.abs(bias).max())

    def __call__(self, values: Array, peak: int) -> Array:
        """May overwrite `values`, which are int64 and at most `peak` in size."""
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
    """None if the step can be left out, and a single number if all are equal: both are quicker."""
    array = np.asarray(values, np.int64)
    first = array.flat[0]
    if (array != first).any():
        return array
    return None if first == neutral else np.asarray(first)


def _rounding_terms(shift: Array, rounding: Rounding, double_round: int) -> tuple[Array, Array]:
    """What is added before the shift to a product that is not negative, and to one that is."""
    half = np.where(shift > 0, 1 << np.maximum(shift - 1, 0), 0)
    match rounding:
        case Rounding.DOUBLE:
            first = np.where(shift > 31 - double_round, (1 << 30) >> double_round, 0)
            return half + first, half - first
        case Rounding.NATURAL:
            return half, half
        case Rounding.SYMMETRIC:
            return half, np.maximum(half - 1, 0)
        case Rounding.TRUNCATE:
            return 0 * half, half + np.maximum(half - 1, 0)
        case Rounding.FLOOR:
            return 0 * half, 0 * half
    raise NotModelledError("asymmetric double rounding")
