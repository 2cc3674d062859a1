"""From scaled values to stored ones: zero point, clamp, and a table or built-in function."""

import numpy as np

from workers.npu.commands import Activation, FeatureMap
from workers.npu.errors import NotModelledError
from workers.npu.memory import Array, Regions, element_type, read_span
from workers.npu.simulator import sigmoid

_SEGMENTS = 512  # of an interpolating table


def activate(values: Array, activation: Activation, ofm: FeatureMap, regions: Regions) -> Array:
    """The elements to store for these scaled int64 `values`, which may be overwritten."""
    if zero_point := _zero_point(activation, ofm):
        values += zero_point
    if activation.function in ("TANH", "SIGMOID"):
        values = _s_curve(values, activation, regions)
    if activation.function == "TABLE":
        return _look_up(values, activation, ofm, regions)
    return _clamp(values, activation.limits, *value_range(ofm.element_size, ofm.signed)).astype(
        element_type(ofm)
    )


def rectifies(activation: Activation, ofm: FeatureMap) -> bool:
    """Whether the activation stores the same element for every value at or below zero."""
    if activation.function or not activation.limits:
        return False
    return activation.limits[0] >= _zero_point(activation, ofm)


def _zero_point(activation: Activation, ofm: FeatureMap) -> int:
    """A wide output without a clamp has no zero point, whatever the register holds."""
    return ofm.zero_point if activation.limits or ofm.element_size <= 2 else 0


def value_range(size: int, signed: bool) -> tuple[int, int]:
    bits = 8 * size
    return (-1 << bits - 1, (1 << bits - 1) - 1) if signed else (0, (1 << min(bits, 63)) - 1)


def _clamp(values: Array, limits: tuple[int, int] | None, low: int, high: int) -> Array:
    """Clamps `values` in place to the limits, and in any case to the range from `low` to `high`."""
    if limits:
        low, high = min(max(limits[0], low), high), max(min(limits[1], high), low)
    return values.clip(np.int64(low), np.int64(high), out=values)  # Python's integers take a slower path


def _look_up(values: Array, activation: Activation, ofm: FeatureMap, regions: Regions) -> Array:
    assert activation.table
    table, dtype = read_span(regions, activation.table), element_type(ofm)
    low, high = value_range(activation.index_size, ofm.signed)
    index = _clamp(values, activation.limits, low, high)
    index -= low
    if activation.index_size == 1:
        return np.frombuffer(table, dtype).take(index)
    if activation.index_size != 2 or ofm.element_size == 1:
        raise NotModelledError(f"a table from {8 * activation.index_size} to {8 * ofm.element_size} bits")
    fine = _interpolate(*_segments(table), index, 7)
    if ofm.element_size > 2:
        return fine.astype(dtype)
    return _clamp(fine + 64 >> 7, None, low, high).astype(dtype)


def _s_curve(values: Array, activation: Activation, regions: Regions) -> Array:
    """Tanh or sigmoid of a wide input in units of 1 / 0x3000. Ties round away from the curve's centre."""
    if activation.index_size != 2:
        raise NotModelledError(f"the built-in {activation.function.lower()} on other than 16 bits")
    table = activation.table
    bases, slopes = _segments(read_span(regions, table)) if table else (sigmoid.BASES, sigmoid.SLOPES)
    is_tanh = activation.function == "TANH"
    fraction_bits, shift, centre = (8, 8, 0) if is_tanh else (9, 10, 1 << 14)
    reach = _SEGMENTS // 2 << fraction_bits
    fine = _interpolate(bases, slopes, _clamp(values, None, 1 - reach, reach - 1) + reach, fraction_bits)
    result: Array = (fine + (1 << shift - 1) - (values < 0) >> shift) + centre
    # TFLite's sigmoid stops one step short of zero.
    return result if is_tanh else np.maximum(result, 1)


def _segments(table: bytes) -> tuple[Array, Array]:
    bases, slopes = np.frombuffer(table, "<i2").astype(np.int64).reshape(_SEGMENTS, 2).T
    return bases, slopes


def _interpolate(bases: Array, slopes: Array, position: Array, fraction_bits: int) -> Array:
    segment, fraction = position >> fraction_bits, position & (1 << fraction_bits) - 1
    fine: Array = (bases[segment] << fraction_bits) + slopes[segment] * fraction
    return fine
