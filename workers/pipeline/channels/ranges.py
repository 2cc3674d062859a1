"""The least and the greatest value that each channel can have, on any input and at any pixel.

The bounds are worked out in real numbers, then widened so that they hold however a runtime rounds.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from workers.npu.memory import Array
from workers.pipeline.channels.links import BINARY, FUNCTIONS, Link, Weighted
from workers.pipeline.execute.convolution import ACTIVATIONS
from workers.pipeline.execute.reference import CannotRunError, Reference
from workers.pipeline.graph.model import Operator, Quantization, Tensor

_FLOAT_ERROR = 2.0**-20  # relative; some kernels work out their multiplier in single precision
_SLACK = 1 / 16  # in steps, for the fixed-point arithmetic before the last rounding
_MOST_ADDED_STEPS = 64  # of the result for one of an operand; beyond it, ADD's 20 extra bits may not do


class ValueRanges:
    def __init__(self, links: Mapping[Operator, Link]) -> None:
        """`links` are in running order."""
        self._bounds: dict[Tensor, Array] = {}
        for operator, link in links.items():
            [y] = operator.outputs
            bounds = self._of_result(operator, link)
            ends = _clamps(operator)
            if bounds is not None and ends is not None:
                self._bounds[y] = np.stack([np.clip(*each) for each in zip(bounds, *ends, strict=True)])

    def centred(self, tensor: Tensor) -> Array:
        """Two rows, the least and the greatest, less the zero point."""
        if tensor in self._bounds:
            return self._bounds[tensor]
        if tensor.is_constant:
            rows = tensor.values.reshape(-1, tensor.shape[-1])
            ends: Array = np.stack([rows.min(axis=0), rows.max(axis=0)])
            return ends - float(_quantization(tensor).zero_point)
        return _type_limits(tensor)[:, None].repeat(tensor.shape[-1], axis=1)

    def seen_by(self, layer: Weighted) -> Array:
        bounds = self.centred(layer.x)
        return _with_zero(bounds) if layer.is_padded else bounds

    def _of_result(self, operator: Operator, link: Link) -> Array | None:
        kind, x, [y] = operator.kind, operator.inputs[0], operator.outputs
        ratio = _quantization(x).scale / _quantization(y).scale
        if link.weighted:
            return self._of_weighted(link.weighted, ratio)
        if kind in BINARY:
            return self._of_binary(operator)
        if kind in FUNCTIONS:
            return _of_function(operator, self.centred(x))
        if kind == "MEAN":  # runtimes differ by a step, unless the sum is zero
            bounds = self.centred(x)
            return _rounded(bounds * ratio, np.where(bounds.any(axis=0), 1 + ratio, 0))
        bounds = np.array([[np.inf], [-np.inf]]).repeat(y.shape[-1], axis=1)
        for operand, own, result in link.ties:
            low, high = self.centred(operand)[:, own]
            bounds[:, result] = np.minimum(bounds[0, result], low), np.maximum(bounds[1, result], high)
        if kind == "PAD":
            is_bordered = x.shape[:-1] != y.shape[:-1]
            return np.where(np.isinf(bounds) | is_bordered, _with_zero(bounds), bounds)
        return bounds

    def _of_weighted(self, layer: Weighted, ratio: float) -> Array:
        (up, down), bounds = layer.sums, self.seen_by(layer)
        sums = (
            up * bounds + down * bounds[::-1] if layer.is_depthwise else bounds @ up.T + bounds[::-1] @ down.T
        )
        scales = ratio * np.array(_quantization(layer.weights).scales)
        real = (sums + layer.biases) * scales
        is_wild = layer.may_overflow | ~(np.abs(real).max(axis=0) < 2**29) | ~(scales > 0)
        return np.where(is_wild, [[-np.inf], [np.inf]], _rounded(real, np.minimum(scales, 0.5)))

    def _of_binary(self, operator: Operator) -> Array | None:
        if len(operator.inputs) != 2:
            return None
        step = _quantization(operator.outputs[0]).scale
        a, b = map(self.centred, operator.inputs)
        scale_a, scale_b = (_quantization(each).scale for each in operator.inputs)
        if operator.kind == "MUL":
            scale = scale_a * scale_b / step
            corners = (a[:, None] * b).reshape(4, -1) * scale
            bounds = np.stack([corners.min(axis=0), corners.max(axis=0)])
            return _rounded(bounds, min(scale, 0.5)) if scale < 1 else None
        if max(scale_a, scale_b) > _MOST_ADDED_STEPS * step:
            return None
        return _rounded((a * scale_a + (b if operator.kind == "ADD" else -b[::-1]) * scale_b) / step, 0)


def _of_function(operator: Operator, bounds: Array) -> Array | None:
    """From the reference kernel's table. That takes time, so it is fetched only for a constant channel."""
    if (bounds[0] < bounds[1]).all():
        return None
    x, y = (
        replace(each[0], shape=(256,), signature=None, data=None)
        for each in (operator.inputs, operator.outputs)
    )
    values = np.arange(256) + np.iinfo(x.dtype).min
    try:
        [table] = Reference(replace(operator, inputs=[x], outputs=[y])).invoke([values.astype(x.dtype)])
    except CannotRunError:
        return None
    centred = (values - _quantization(x).zero_point)[:, None]
    is_inside = (bounds[0] <= centred) & (centred <= bounds[1])
    results = np.where(is_inside, table[:, None] - float(_quantization(y).zero_point), np.nan)
    return np.stack([np.nanmin(results, axis=0), np.nanmax(results, axis=0)])


def _clamps(operator: Operator) -> Array | None:
    """For the floor and then the ceiling of the result, the least and the greatest that it can be."""
    [y] = operator.outputs
    ends = ACTIVATIONS.get(getattr(operator.options, "fusedActivationFunction", 0))
    if ends is None or (operator.kind == "CONCATENATION" and np.isfinite(ends).any()):
        return None
    steps = np.array(ends) / _quantization(y).scale
    doubt = np.array([[-1], [1]]) * 2.0**-10  # of single precision, near half a step
    return np.asarray(np.clip(np.floor(steps + 0.5 + doubt), *_type_limits(y)).T)


def _rounded(real: Array, double_rounding: Array | float) -> Array:
    reach = 0.5 + _SLACK + double_rounding + np.abs(real) * _FLOAT_ERROR
    return np.stack([np.ceil(real[0] - reach[0]), np.floor(real[1] + reach[1])])


def _with_zero(bounds: Array) -> Array:
    return np.stack([np.minimum(bounds[0], 0), np.maximum(bounds[1], 0)])


def _type_limits(tensor: Tensor) -> Array:
    limits = np.iinfo(tensor.dtype)
    return np.array([limits.min, limits.max], np.float64) - _quantization(tensor).zero_point


def _quantization(tensor: Tensor) -> Quantization:
    assert tensor.quantization
    return tensor.quantization
