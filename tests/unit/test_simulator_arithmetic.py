"""The simulator's fast arithmetic, against plain loops over integers."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workers.npu.accelerators import Shape
from workers.npu.commands import Activation, Kind, Rounding, Window
from workers.npu.simulator import convolution
from workers.npu.simulator.activation import activate, rectifies
from workers.npu.simulator.convolution import Filter, convolve
from workers.npu.simulator.rescale import Rescaler
from workers.npu.simulator.windows import input_peak

quick = settings(max_examples=200, deadline=None, derandomize=True, database=None)


def feature_map(dtype, zero_point):
    dtype = np.dtype(dtype)
    return SimpleNamespace(element_size=dtype.itemsize, signed=dtype.kind == "i", zero_point=zero_point)


def plain_convolution(kernel, ifm, weights):
    window = kernel.window
    sums = np.zeros(kernel.shape, np.int64)
    for y, x, i, j in product(*map(range, (*kernel.shape[:2], *window.taps))):
        row = y * window.stride_y + i * window.dilation_y - window.pad_top
        column = x * window.stride_x + j * window.dilation_x - window.pad_left
        if 0 <= row < ifm.shape[0] and 0 <= column < ifm.shape[1]:
            pixel, tap = ifm[row, column].astype(np.int64) - kernel.ifm.zero_point, weights[:, i, j]
            sums[y, x] += tap[:, 0] * pixel if kernel.kind is Kind.DEPTHWISE else tap @ pixel
    return sums


@st.composite
def windows(draw):
    rows, columns, stride_y, stride_x = (draw(st.integers(1, 3)) for _ in range(4))
    dilation_y, dilation_x = (draw(st.integers(1, 2)) for _ in range(2))
    height, width = (rows - 1) * dilation_y + 1, (columns - 1) * dilation_x + 1
    pads = [draw(st.integers(0, (size - 1) // 2)) for size in (height, width, height, width)]
    return Window(height, width, stride_y, stride_x, dilation_y, dilation_x, *pads)


@quick
@given(
    windows(),
    st.builds(Shape, st.integers(1, 5), st.integers(1, 5), st.integers(1, 9)),
    st.sampled_from([Kind.CONV, Kind.DEPTHWISE]),
    st.sampled_from(["int8", "uint8", "int16"]),
    st.sampled_from([1, 3, 28, 29, 258, 259]),  # 258 of the largest 8-bit products just fit in float32
    st.booleans(),
    st.sampled_from([1, 100, 1 << 18]),
)
def test_a_convolution_is_exact(window, shape, kind, dtype, depth, extreme, band):
    random, limits = np.random.default_rng(0), np.iinfo(dtype)
    ifm_depth, inputs = (shape.depth, 1) if kind is Kind.DEPTHWISE else (depth, depth)
    low, least_weight = (limits.max, 255) if extreme else (limits.min, -255)
    ifm = random.integers(low, limits.max + 1, (*window.input_size(*shape[:2]), ifm_depth)).astype(dtype)
    weights = random.integers(least_weight, 256, (shape.depth, *window.taps, inputs), np.int16)
    kernel = SimpleNamespace(kind=kind, window=window, shape=shape, ifm=feature_map(dtype, limits.min))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(convolution, "_PATCH_ELEMENTS", band)
        sums = convolve(kernel, ifm, Filter(weights, input_peak(kernel.ifm)))
    np.testing.assert_array_equal(sums.astype(np.int64), plain_convolution(kernel, ifm, weights))


def plain_scale(value, multiplier, shift, rounding):
    scaled, one = value * multiplier, 1 << shift
    sign = -1 if scaled < 0 else 1
    first = 1 << 30 if shift > 31 else 0
    return {
        Rounding.DOUBLE: (scaled + one // 2 + sign * first) // one,
        Rounding.DOUBLE_ASYMMETRIC: (scaled + one // 2 + first) // one,
        Rounding.NATURAL: (scaled + one // 2) // one,
        Rounding.SYMMETRIC: sign * ((abs(scaled) + one // 2) // one),
        Rounding.TRUNCATE: sign * (abs(scaled) // one),
        Rounding.FLOOR: scaled // one,
    }[rounding]


# Small sums with a multiplier of 2 ** 30 and a shift near 31 land on ties.
sums = st.integers(-40, 40) | st.integers(-(1 << 20), 1 << 20) | st.integers(-(1 << 47), 1 << 47)
multipliers = st.sampled_from([0, 1, 1 << 30, (1 << 32) - 1]) | st.integers(0, (1 << 32) - 1)
channels = st.tuples(sums, multipliers, st.integers(30, 34) | st.integers(0, 63))


@quick
@given(
    st.lists(sums, max_size=4),
    st.lists(channels, min_size=1, max_size=3),
    st.sampled_from(Rounding),
    st.integers(-100, 100),
    st.sampled_from([-28, -1, 0, 1]),
)
def test_scaling_and_clamping_are_exact(values, scales, rounding, zero_point, lowest):
    values = [*values, *range(-8, 9)]
    activation, ofm = Activation((zero_point + lowest, 127)), feature_map("int8", zero_point)
    bias, multiplier, shift = np.array(scales).T
    rescale = Rescaler(multiplier, shift, rounding, 0, bias, rectifies(activation, ofm))
    scaled = rescale(np.array([[value] * len(scales) for value in values]), max(map(abs, values)))
    expected = [
        [
            min(max(plain_scale(value + bias, *scale, rounding), lowest) + zero_point, 127)
            for bias, *scale in scales
        ]
        for value in values
    ]
    assert activate(scaled, activation, ofm, {}).tolist() == expected
