"""Builds quantised TFLite models layer by layer, without TensorFlow.

net = ModelBuilder(seed=1, dtype="int8")  # or "uint8", "int16"
x = net.conv(net.input((1, 16, 16, 3)), depth=8, activation="RELU")
file = net.build(net.softmax(net.fully_connected(x, 10)))
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.lib.stride_tricks import sliding_window_view

from examples.graph import Array, CalibratedGraph
from workers.pipeline.formats.tflite.graph import Operator, Quantization, Tensor

Pair = int | tuple[int, int]  # one number for both axes, or height and width

_CLAMPS = {"NONE": (-np.inf, np.inf), "RELU": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
_BINARY = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply}
_UNARY: dict[str, Any] = {
    "ABS": np.abs,
    "COS": np.cos,
    "ELU": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "EXP": np.exp,
    "GELU": lambda x: x / 2 * (1 + np.tanh(0.8 * x + 0.036 * x**3)),
    "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "LOG": np.log,
    "LOGISTIC": lambda x: 1 / (1 + np.exp(-x)),
    "NEG": np.negative,
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "RELU_0_TO_1": lambda x: np.clip(x, 0, 1),
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
    "RSQRT": lambda x: x**-0.5,
    "SIN": np.sin,
    "SQRT": lambda x: np.sqrt(np.maximum(x, 0)),
    "SQUARE": np.square,
    "TANH": np.tanh,
}


class ModelBuilder(CalibratedGraph):
    def conv(
        self,
        x: Tensor,
        depth: int,
        kernel: Pair = 3,
        stride: Pair = 1,
        *,
        padding: str = "SAME",
        dilation: Pair = 1,
        activation: str = "NONE",
    ) -> Tensor:
        weights, operands = self._weights(x, (depth, *_pair(kernel), x.shape[3]), axis=0)
        windows = _windows(self.real[x], kernel, stride, padding, dilation)
        real = np.tensordot(windows, weights, ((3, 4, 5), (3, 1, 2)))
        options = _window_options(schema.Conv2DOptionsT(), stride, padding, dilation)
        return self._activated("CONV_2D", operands, real, options, activation)

    def depthwise(
        self,
        x: Tensor,
        kernel: Pair = 3,
        stride: Pair = 1,
        *,
        padding: str = "SAME",
        dilation: Pair = 1,
        activation: str = "NONE",
        multiplier: int = 1,
    ) -> Tensor:
        weights, operands = self._weights(x, (1, *_pair(kernel), x.shape[3] * multiplier), axis=3)
        windows = _windows(self.real[x].repeat(multiplier, axis=3), kernel, stride, padding, dilation)
        real = np.einsum("nhwcyx,yxc->nhwc", windows, weights[0])
        options = _window_options(
            schema.DepthwiseConv2DOptionsT(depthMultiplier=multiplier), stride, padding, dilation
        )
        return self._activated("DEPTHWISE_CONV_2D", operands, real, options, activation)

    def transpose_conv(
        self, x: Tensor, depth: int, kernel: Pair = 3, stride: Pair = 2, *, padding: str = "SAME"
    ) -> Tensor:
        (kernel_h, kernel_w), (stride_h, stride_w), (batch, height, width, _) = (
            _pair(kernel),
            _pair(stride),
            x.shape,
        )
        weights, (_, filters, bias) = self._weights(x, (depth, kernel_h, kernel_w, x.shape[3]), axis=0)
        extra_h, extra_w = max(kernel_h - stride_h, 0), max(kernel_w - stride_w, 0)
        real = np.zeros((batch, height * stride_h + extra_h, width * stride_w + extra_w, depth))
        for row, column in np.ndindex(kernel_h, kernel_w):
            real[:, row::stride_h, column::stride_w][:, :height, :width] += (
                self.real[x] @ weights[:, row, column].T
            )
        if padding == "SAME":
            real = real[:, extra_h // 2 :, extra_w // 2 :][:, : height * stride_h, : width * stride_w]
        options = schema.TransposeConvOptionsT(getattr(schema.Padding, padding), stride_w, stride_h)
        return self.operator("TRANSPOSE_CONV", [self.parameter(real.shape), filters, x, bias], real, options)

    def fully_connected(
        self, x: Tensor, depth: int, *, activation: str = "NONE", keep_dims: bool = False
    ) -> Tensor:
        """With `keep_dims` it reads the last axis, and otherwise all but the first."""
        flat = x if keep_dims or len(x.shape) == 2 else self.reshape(x, (x.shape[0], x.size // x.shape[0]))
        weights, operands = self._weights(flat, (depth, flat.shape[-1]), axis=None)
        options = schema.FullyConnectedOptionsT(keepNumDims=keep_dims)
        return self._activated("FULLY_CONNECTED", operands, self.real[flat] @ weights.T, options, activation)

    def max_pool(self, x: Tensor, kernel: Pair = 2, stride: Pair = 2, *, padding: str = "VALID") -> Tensor:
        real = _windows(self.real[x], kernel, stride, padding).max(axis=(4, 5))
        return self.moved("MAX_POOL_2D", [x], real, _pool_options(kernel, stride, padding))

    def average_pool(
        self, x: Tensor, kernel: Pair = 2, stride: Pair = 2, *, padding: str = "VALID"
    ) -> Tensor:
        real = _windows(self.real[x], kernel, stride, padding).mean(axis=(4, 5))
        return self.moved("AVERAGE_POOL_2D", [x], real, _pool_options(kernel, stride, padding))

    def mean(self, x: Tensor, axes: Sequence[int] = (1, 2), *, keep_dims: bool = True) -> Tensor:
        real = self.real[x].mean(axis=tuple(axes), keepdims=keep_dims)
        return self.operator("MEAN", [x, self.parameter(axes)], real, schema.ReducerOptionsT(keep_dims))

    def sum(self, x: Tensor, axes: Sequence[int], *, keep_dims: bool = True) -> Tensor:
        real = self.real[x].sum(axis=tuple(axes), keepdims=keep_dims)
        return self.operator("SUM", [x, self.parameter(axes)], real, schema.ReducerOptionsT(keep_dims))

    def add(self, a: Tensor, b: Tensor, *, activation: str = "NONE") -> Tensor:
        return self._binary("ADD", a, b, schema.AddOptionsT(potScaleInt16=False), activation)

    def sub(self, a: Tensor, b: Tensor, *, activation: str = "NONE") -> Tensor:
        return self._binary("SUB", a, b, schema.SubOptionsT(potScaleInt16=False), activation)

    def mul(self, a: Tensor, b: Tensor, *, activation: str = "NONE") -> Tensor:
        return self._binary("MUL", a, b, schema.MulOptionsT(), activation)

    def unary(self, kind: str, x: Tensor) -> Tensor:
        """An elementwise function by its TFLite name, such as "TANH". A float input gives a float result."""
        real = _UNARY[kind](self.real[x])
        if x.is_float:
            return self.moved(kind, [x], real)
        fixed = {"LOGISTIC": self._probabilities(), "TANH": self._signed_unit()}
        return self.operator(kind, [x], real, quantization=fixed.get(kind))

    def leaky_relu(self, x: Tensor, alpha: float = 0.1) -> Tensor:
        real = np.where(self.real[x] > 0, self.real[x], alpha * self.real[x])
        return self.operator("LEAKY_RELU", [x], real, schema.LeakyReluOptionsT(alpha))

    def prelu(self, x: Tensor, slopes: Tensor) -> Tensor:
        return self.operator(
            "PRELU", [x, slopes], np.where(self.real[x] > 0, 1, self.real[slopes]) * self.real[x]
        )

    def softmax(self, x: Tensor) -> Tensor:
        powers = np.exp(self.real[x] - self.real[x].max())
        real = powers / powers.sum(axis=-1, keepdims=True)
        return self.operator(
            "SOFTMAX", [x], real, schema.SoftmaxOptionsT(1.0), quantization=self._probabilities()
        )

    def quantize(self, x: Tensor, quantization: Quantization | None = None) -> Tensor:
        return self.operator("QUANTIZE", [x], self.real[x], quantization=quantization)

    def dequantize(self, x: Tensor) -> Tensor:
        return self.operator("DEQUANTIZE", [x], self.real[x], dtype="float32")

    def concat(self, parts: Sequence[Tensor], axis: int = 3) -> Tensor:
        """As the converter does, this first brings the parts to one quantisation."""
        real = np.concatenate([self.real[part] for part in parts], axis)
        if len({part.quantization for part in parts}) > 1:
            parts = [self.quantize(part, self.fit(real)) for part in parts]
        return self.moved("CONCATENATION", parts, real, schema.ConcatenationOptionsT(axis))

    def split(self, x: Tensor, count: int, axis: int = 3) -> list[Tensor]:
        parts = [
            self.tensor("split", real, x.dtype, x.quantization)
            for real in np.split(self.real[x], count, axis)
        ]
        self.append(Operator("SPLIT", [self.parameter(axis), x], parts, schema.SplitOptionsT(count)))
        return parts

    def pad(self, x: Tensor, amounts: Sequence[tuple[int, int]]) -> Tensor:
        """`amounts` holds the padding before and after, for every axis."""
        return self.moved(
            "PAD", [x, self.parameter(amounts)], np.pad(self.real[x], amounts), schema.PadOptionsT()
        )

    def mirror_pad(self, x: Tensor, amounts: Sequence[tuple[int, int]], mode: str = "REFLECT") -> Tensor:
        real = np.pad(self.real[x], amounts, "reflect" if mode == "REFLECT" else "symmetric")
        options = schema.MirrorPadOptionsT(getattr(schema.MirrorPadMode, mode))
        return self.moved("MIRROR_PAD", [x, self.parameter(amounts)], real, options)

    def slice(
        self, x: Tensor, begin: Sequence[int], end: Sequence[int], strides: Sequence[int] | None = None
    ) -> Tensor:
        bounds = (begin, end, strides or [1] * len(begin))
        real = self.real[x][tuple(map(slice, *bounds))]
        return self.moved(
            "STRIDED_SLICE", [x, *map(self.parameter, bounds)], real, schema.StridedSliceOptionsT()
        )

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return self.moved("RESHAPE", [x, self.parameter(shape)], self.real[x].reshape(shape))

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        real = self.real[x].transpose(order)
        return self.moved("TRANSPOSE", [x, self.parameter(order)], real, schema.TransposeOptionsT())

    def resize(
        self,
        x: Tensor,
        size: tuple[int, int],
        *,
        bilinear: bool = False,
        align_corners: bool = False,
        half_pixel_centers: bool = False,
    ) -> Tensor:
        rows, columns = (np.arange(new) * old // new for old, new in zip(x.shape[1:3], size, strict=True))
        options = schema.ResizeBilinearOptionsT() if bilinear else schema.ResizeNearestNeighborOptionsT()
        options.alignCorners, options.halfPixelCenters = align_corners, half_pixel_centers
        kind = "RESIZE_BILINEAR" if bilinear else "RESIZE_NEAREST_NEIGHBOR"
        return self.moved(kind, [x, self.parameter(size)], self.real[x][:, rows][:, :, columns], options)

    def _binary(self, kind: str, a: Tensor, b: Tensor, options: Any, activation: str) -> Tensor:
        return self._activated(kind, [a, b], _BINARY[kind](self.real[a], self.real[b]), options, activation)

    def _activated(
        self, kind: str, inputs: list[Tensor], real: Array, options: Any, activation: str
    ) -> Tensor:
        options.fusedActivationFunction = getattr(schema.ActivationFunctionType, activation)
        return self.operator(kind, inputs, np.clip(real, *_CLAMPS[activation]), options)

    def _weights(self, x: Tensor, shape: tuple[int, ...], axis: int | None) -> tuple[Array, list[Tensor]]:
        """Real weights that keep the signal's size, and the operands: `x`, weights and a small bias."""
        assert x.quantization
        depth = shape[axis or 0]
        signal = max(float(np.sqrt(np.mean(self.real[x] ** 2))), 1e-3)
        deviation = 1 / (signal * np.sqrt(np.prod(shape) / depth))
        per_channel = axis is not None and self.dtype != "uint8"
        scales = (deviation / 40 * self.random.uniform(0.7, 1.3, depth if per_channel else 1)).astype(
            np.float32
        )
        stored = np.clip(np.round(self.random.normal(0, 40, shape)), -127, 127)
        zero_point, dtype = (128, "uint8") if self.dtype == "uint8" else (0, "int8")
        quantization = Quantization(
            tuple(scales.tolist()), (zero_point,) * len(scales), axis if axis and per_channel else 0
        )
        bias_scales = scales * np.float32(x.quantization.scale)
        bias = self.parameter(
            np.round(self.random.normal(0, 0.05, depth) / bias_scales),
            "int64" if self.dtype == "int16" else "int32",
            Quantization(tuple(bias_scales.tolist()), (0,) * len(scales)),
        )
        real = stored * scales.reshape([-1 if each == axis else 1 for each in range(len(shape))])
        return real, [x, self.parameter(stored + zero_point, dtype, quantization), bias]

    def _probabilities(self) -> Quantization:
        scale, zero_point = {"int8": (2**-8, -128), "uint8": (2**-8, 0), "int16": (2**-15, 0)}[self.dtype]
        return Quantization((scale,), (zero_point,))

    def _signed_unit(self) -> Quantization:
        scale, zero_point = {"int8": (2**-7, 0), "uint8": (2**-7, 128), "int16": (2**-15, 0)}[self.dtype]
        return Quantization((scale,), (zero_point,))


def _pair(value: Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


def _windows(real: Array, kernel: Pair, stride: Pair, padding: str, dilation: Pair = 1) -> Array:
    """Every window of a feature map, as batch, row, column, channel, kernel row, kernel column."""
    (stride_h, stride_w), (dilation_h, dilation_w) = _pair(stride), _pair(dilation)
    spans = [(size - 1) * step + 1 for size, step in zip(_pair(kernel), _pair(dilation), strict=True)]
    if padding == "SAME":
        axes = zip(real.shape[1:3], spans, _pair(stride), strict=True)
        totals = [max((size - 1) // step * step + span - size, 0) for size, span, step in axes]
        real = np.pad(real, [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)])
    windows = sliding_window_view(real, spans, axis=(1, 2))
    return windows[:, ::stride_h, ::stride_w, :, ::dilation_h, ::dilation_w]


def _window_options(options: Any, stride: Pair, padding: str, dilation: Pair) -> Any:
    options.padding = getattr(schema.Padding, padding)
    options.strideH, options.strideW = _pair(stride)
    options.dilationHFactor, options.dilationWFactor = _pair(dilation)
    return options


def _pool_options(kernel: Pair, stride: Pair, padding: str) -> Any:
    options = schema.Pool2DOptionsT(getattr(schema.Padding, padding))
    options.strideH, options.strideW = _pair(stride)
    options.filterHeight, options.filterWidth = _pair(kernel)
    return options
