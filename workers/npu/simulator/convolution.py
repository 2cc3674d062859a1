"""Convolutions in floating point, which is exact while every partial sum is a small enough integer."""

import numpy as np

from workers.npu.commands import Kernel, Kind
from workers.npu.errors import NotModelledError
from workers.npu.memory import Array
from workers.npu.simulator.windows import centred, input_peak, windows

_EXACT_IN_FLOAT32, _EXACT_IN_FLOAT64 = 1 << 24, 1 << 53
# Inputs unfolded at a time. More leave the cache; fewer make BLAS pack the weights more often.
_PATCH_ELEMENTS = 1 << 18


class Filter:
    """OHWI weights, made ready for inputs up to a given size."""

    def __init__(self, weights: Array, input_peak: int) -> None:
        rows = weights.reshape(len(weights), -1)
        self.peak = input_peak * int(np.abs(rows).sum(axis=1, dtype=np.int64).max())  # of any partial sum
        if self.peak > _EXACT_IN_FLOAT64:
            raise NotModelledError("a convolution with sums beyond 53 bits")
        dtype = np.float32 if self.peak <= _EXACT_IN_FLOAT32 else np.float64
        self.matrix = rows.astype(dtype).T  # taps and inputs, by outputs


def convolve(kernel: Kernel, ifm: Array, weights: Filter) -> Array:
    matrix = weights.matrix
    patches = windows(centred(ifm, kernel.ifm, matrix.dtype), kernel)
    sums = np.empty(kernel.shape, matrix.dtype)
    multiply = _depthwise if kernel.kind is Kind.DEPTHWISE else _dense
    step = max(_PATCH_ELEMENTS // patches[0].size, 1)
    for top in range(0, len(sums), step):
        multiply(patches[top : top + step], matrix, sums[top : top + step])
    return sums


def filter_from_ifm2(kernel: Kernel, ifm2: Array) -> Filter:
    """U85's matrix product: each column of IFM2 holds one output channel's weights."""
    assert kernel.ifm2
    if kernel.window.taps != (1, 1):
        raise NotModelledError("weights from IFM2 with a kernel larger than 1x1")
    return Filter(centred(ifm2[0], kernel.ifm2), input_peak(kernel.ifm))


def _dense(patches: Array, matrix: Array, sums: Array) -> None:
    np.matmul(patches.reshape(-1, len(matrix)), matrix, out=sums.reshape(-1, matrix.shape[1]))


def _depthwise(patches: Array, matrix: Array, sums: Array) -> None:
    """Columns and channels merge into one long axis for NumPy's inner loop. Only a stride forces a copy."""
    height, width, rows, columns, depth = patches.shape
    lines = patches.transpose(2, 3, 0, 1, 4).reshape(rows, columns, height, -1)
    taps = np.empty((rows, columns, width, depth), matrix.dtype)
    taps[:] = matrix.reshape(rows, columns, 1, depth)
    np.einsum("ijhx,ijx->hx", lines, taps.reshape(rows, columns, -1), out=sums.reshape(height, -1))
