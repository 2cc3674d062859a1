"""Convolutions in floating point, which is exact while every partial sum is a small enough integer."""

import numpy as np

from workers.npu.commands import Kernel, Kind
from workers.npu.errors import NotModelledError
from workers.npu.memory import Array
from workers.npu.simulator.windows import centred, input_peak, windows

_EXACT_IN_FLOAT32, _EXACT_IN_FLOAT64 = 1 << 24, 1 << 53
_PATCH_ELEMENTS = 1 << 18  # unfolded at a time, to stay in the cache


class Filter:
    """OHWI weights, made ready for inputs up to a given size."""

    def __init__(self, weights: Array, input_peak: int) -> None:
        rows = weights.reshape(len(weights), -1)
        self.peak = input_peak * int(np.abs(rows).sum(axis=1, dtype=np.int64).max())
        if self.peak > _EXACT_IN_FLOAT64:
            raise NotModelledError("a convolution with sums beyond 53 bits")
        dtype = np.float32 if self.peak <= _EXACT_IN_FLOAT32 else np.float64
        self.matrix = np.ascontiguousarray(rows.T, dtype)  # taps and inputs, by outputs


def convolve(kernel: Kernel, ifm: Array, weights: Filter) -> Array:
    matrix = weights.matrix
    patches = windows(centred(ifm, kernel.ifm, matrix.dtype), kernel)
    if kernel.kind is Kind.DEPTHWISE:
        return _depthwise(kernel, patches, matrix)
    sums = np.empty(kernel.shape, matrix.dtype)
    step = max(_PATCH_ELEMENTS // (kernel.shape.width * len(matrix)), 1)
    for top in range(0, len(sums), step):
        band = sums[top : top + step].reshape(-1, kernel.shape.depth)
        np.matmul(patches[top : top + step].reshape(len(band), -1), matrix, out=band)
    return sums


def filter_from_ifm2(kernel: Kernel, ifm2: Array) -> Filter:
    """U85's matrix product: each column of IFM2 holds one output channel's weights."""
    assert kernel.ifm2
    if kernel.window.taps != (1, 1):
        raise NotModelledError("weights from IFM2 with a kernel larger than 1x1")
    return Filter(centred(ifm2[0], kernel.ifm2), input_peak(kernel.ifm))


def _depthwise(kernel: Kernel, patches: Array, matrix: Array) -> Array:
    taps = matrix.reshape(*kernel.window.taps, -1)
    sums: Array = np.einsum("hwijc,ijc->hwc", patches, taps, order="C")
    return sums
