"""A kernel's input as the windows that its outputs read."""

import numpy as np
from numpy.typing import DTypeLike

from workers.npu.commands import FeatureMap, Kernel, Upscale
from workers.npu.memory import Array


def input_peak(feature_map: FeatureMap) -> int:
    """A bound on the size of a feature map's values, less their zero point."""
    bits = 8 * feature_map.element_size
    middle = 0 if feature_map.signed else 1 << bits - 1
    return (1 << bits - 1) + abs(feature_map.zero_point - middle)


def centred(values: Array, feature_map: FeatureMap, dtype: DTypeLike = np.int64) -> Array:
    """A contiguous copy of a feature map's values, less their zero point."""
    result = values.astype(dtype, order="C")
    if feature_map.zero_point:
        result -= feature_map.zero_point
    return result


def windows(values: Array, kernel: Kernel, padding: int = 0) -> Array:
    """A view by output row, output column, tap row, tap column and channel, of contiguous `values`."""
    window, (height, width, _) = kernel.window, kernel.shape
    canvas = _canvas(values, kernel, padding) if window.padded or window.upscale else values
    row, column, channel = canvas.strides
    shape = (height, width, *window.taps, canvas.shape[2])
    strides = (
        row * window.stride_y,
        column * window.stride_x,
        row * window.dilation_y,
        column * window.dilation_x,
    )
    return np.ndarray(shape, canvas.dtype, canvas, 0, (*strides, channel))


def _canvas(values: Array, kernel: Kernel, padding: int) -> Array:
    """A kernel's input, upscaled and then padded."""
    window = kernel.window
    rows, columns = window.reach(kernel.shape.height, kernel.shape.width)
    canvas = np.full((rows, columns, values.shape[2]), padding, values.dtype)
    inside = canvas[window.pad_top : rows - window.pad_bottom, window.pad_left : columns - window.pad_right]
    if window.upscale is Upscale.NEAREST:
        inside[:] = values.repeat(2, 0).repeat(2, 1)[: inside.shape[0], : inside.shape[1]]
    elif window.upscale is Upscale.ZEROS:
        inside[:] = 0
        inside[::2, ::2] = values
    else:
        inside[:] = values
    return canvas
