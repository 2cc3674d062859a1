"""Pooling and its relatives, up to the accumulator."""

import numpy as np

from workers.npu.accelerators import Accelerator
from workers.npu.commands import AccumulatorSource, Kernel, Rounding, Scale
from workers.npu.errors import NotModelledError, StreamError
from workers.npu.memory import Array
from workers.npu.simulator.windows import centred, windows

_FAR = 1 << 40  # padding that never wins a maximum or a minimum
_INDEX_SCALE = Scale(1, 16, Rounding.FLOOR)  # takes the index from above the value in ARGMAX's accumulator
_TAPS = (2, 3)


def pool(kernel: Kernel, ifm: Array, accelerator: Accelerator) -> Array:
    values, mode, window = centred(ifm, kernel.ifm), kernel.mode, kernel.window
    if mode.startswith("ARGMAX"):
        return _argmax(kernel, values)
    if mode == "REDUCE_SUM":
        if kernel.shape.depth != 1:
            raise StreamError("a sum over channels has more than one output channel")
        values = values.sum(axis=2, keepdims=True)
    if (
        values.shape == kernel.shape
        and window.height == window.width == 1
        and not (window.padded or window.upscale)
    ):
        return values
    if mode == "MAX":
        return _reduce(np.maximum, windows(values, kernel, -_FAR))
    if mode == "MIN":
        return _reduce(np.minimum, windows(values, kernel, _FAR))
    sums = _reduce(np.add, windows(values, kernel))
    # Without padding, U55 and U65 leave the division to the scale.
    if mode != "AVERAGE" or not (window.padded or accelerator.family == "u85"):
        return sums
    counts = np.maximum(_reduce(np.add, windows(np.ones((*values.shape[:2], 1), np.int64), kernel)), 1)
    averages: Array = np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)
    return averages


def _reduce(function: np.ufunc, patches: Array) -> Array:
    height, width, rows, columns, _ = patches.shape
    if rows * columns > height * width:
        return np.ascontiguousarray(function.reduce(patches, axis=_TAPS))
    # With many small windows, a pass for each tap is far quicker.
    first, *others = (patches[:, :, row, column] for row in range(rows) for column in range(columns))
    result = first.copy()
    for tap in others:
        function(result, tap, out=result)
    return result


def _argmax(kernel: Kernel, values: Array) -> Array:
    arithmetic = kernel.arithmetic
    across = kernel.window.taps[0 if kernel.mode == "ARGMAX_X" else 1]
    if (
        across != 1
        or arithmetic.ofm_scale != _INDEX_SCALE
        or arithmetic.accumulator_source is not AccumulatorSource.RESET
    ):
        raise NotModelledError("ARGMAX other than for the plain index along one axis")
    patches = windows(values, kernel, -_FAR)
    indices: Array = patches.reshape(*kernel.shape[:2], -1, kernel.shape.depth).argmax(axis=2)
    return indices.astype(np.int64) << _INDEX_SCALE.shift
