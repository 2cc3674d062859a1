"""Large 8-bit convolutions, bit for bit as LiteRT's reference kernels compute them, but on BLAS.

Floating point is exact while every partial sum is a small enough integer.
"""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.lib.stride_tricks import sliding_window_view

from workers.npu.memory import Array
from workers.pipeline.execute.fixed_point import Scaling
from workers.pipeline.execute.reference import CannotRunError
from workers.pipeline.execute.samples import Sample, TensorSpec
from workers.pipeline.graph.model import Operator

FEWEST_PRODUCTS = 1 << 16  # below this, LiteRT's loops take no longer than setting up does
_BAND_ELEMENTS = 1 << 15  # rescaled at a time, to stay in the cache
ACTIVATIONS = {0: (-np.inf, np.inf), 1: (0, np.inf), 2: (-1, 1), 3: (0, 6)}  # by TFLite's numbers


class Convolution:
    def __init__(self, operator: Operator) -> None:
        if not _is_plain(operator):
            raise CannotRunError("this convolution is left to LiteRT")
        values, weights, bias = operator.inputs
        assert weights.quantization
        self._input, self._output = TensorSpec.of(values), TensorSpec.of(operator.outputs[0])
        self._options, self._is_depthwise = operator.options, operator.kind == "DEPTHWISE_CONV_2D"
        self._taps, self._bias = weights.shape[1:3], bias.values.astype(np.int64)
        centred = weights.values.astype(np.float32)
        centred -= weights.quantization.zero_point * (weights.dtype == "uint8")
        self._matrix = (
            centred.reshape(-1, bias.size) if self._is_depthwise else centred.reshape(bias.size, -1).T
        )
        if 255 * np.abs(self._matrix).sum(axis=0, dtype=np.float64).max() >= 1 << 24:
            self._matrix = self._matrix.astype(np.float64)
        scales = self._input.scale * np.array(weights.quantization.scales) / self._output.scale
        if scales.max() >= 1:
            raise CannotRunError("the sums could overflow when they are scaled up")
        self._scaling = Scaling(scales if len(scales) > 1 else scales[0])
        ends = np.array(ACTIVATIONS[self._options.fusedActivationFunction], np.float32)
        steps = (ends / np.float32(self._output.scale)).astype(np.float64)
        limits = np.iinfo(self._output.dtype)
        stored = np.trunc(steps + np.copysign(0.5, steps)) + self._output.zero_point
        self._limits = np.clip(stored, limits.min, limits.max).astype(np.int64) - self._output.zero_point

    def invoke(self, sample: Sample) -> list[Array]:
        windows = self._windows(sample[0])
        batch, height, width, depth = *windows.shape[:3], len(self._bias)
        result = np.empty((batch, height, width, depth), self._output.dtype)
        step = max(_BAND_ELEMENTS // (width * depth), 1)
        for image, top in ((image, top) for image in range(batch) for top in range(0, height, step)):
            sums = self._sums(windows[image, top : top + step]).astype(np.int64).reshape(-1, width, depth)
            sums += self._bias
            values = self._scaling(sums)
            np.clip(values, *self._limits, out=values)
            np.add(values, self._output.zero_point, out=result[image, top : top + step], casting="unsafe")
        return [result]

    def _sums(self, windows: Array) -> Array:
        if self._is_depthwise:
            return np.asarray(np.einsum("hwyxc,yxc->hwc", windows, self._matrix.reshape(*self._taps, -1)))
        return np.asarray(windows.reshape(-1, len(self._matrix)) @ self._matrix)

    def _windows(self, values: Array) -> Array:
        """By image, output row, output column, tap row, tap column and channel."""
        options, (batch, height, width, depth) = self._options, values.shape
        strides, dilations = (
            (options.strideH, options.strideW),
            (options.dilationHFactor, options.dilationWFactor),
        )
        spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(self._taps, dilations, strict=True)]
        rows, columns = (
            max((size - 1) // stride * stride + span - size, 0) * (options.padding == schema.Padding.SAME)
            for size, stride, span in zip((height, width), strides, spans, strict=True)
        )
        padded = np.zeros((batch, height + rows, width + columns, depth), self._matrix.dtype)
        inside = padded[:, rows // 2 :, columns // 2 :][:, :height, :width]
        np.subtract(values, self._input.zero_point, out=inside, dtype=padded.dtype)
        windows = sliding_window_view(padded, spans, axis=(1, 2))
        return np.moveaxis(
            windows[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]], 3, 5
        )


def _is_plain(operator: Operator) -> bool:
    """Whether it is large and well formed, with constant weights, no groups and no depth multiplier."""
    if len(operator.inputs) != 3:
        return False
    (values, weights, bias), output, options = operator.inputs, operator.outputs[0], operator.options
    tensors = values, weights, output
    if not all(len(each.shape) == 4 and each.size and TensorSpec.of(each).scale for each in tensors):
        return False
    assert weights.quantization
    depth = weights.shape[3 if operator.kind == "DEPTHWISE_CONV_2D" else 0]
    reach = (weights.shape[1] - 1) * options.dilationHFactor, (weights.shape[2] - 1) * options.dilationWFactor
    return (
        {each.dtype for each in tensors} in ({"int8"}, {"uint8"})
        and weights.is_constant
        and (bias.is_constant, bias.dtype, bias.shape) == (True, "int32", (depth,))
        and values.shape[3] == weights.shape[3]
        and len(weights.quantization.scales) in (1, depth if values.dtype == "int8" else 1)
        and options.fusedActivationFunction in ACTIVATIONS
        and min(options.strideH, options.strideW, options.dilationHFactor, options.dilationWFactor) > 0
        and reach[0] < values.shape[1]
        and reach[1] < values.shape[2]
        and output.size * weights.size // depth >= FEWEST_PRODUCTS
    )
