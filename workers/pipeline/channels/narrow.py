"""The model without the channels that it does not need. What stays has the values that it had."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from farm.spec.file_kinds import kind_of
from workers.npu.memory import Array
from workers.pipeline.channels.kept import Channels
from workers.pipeline.channels.links import Weighted
from workers.pipeline.formats.tflite.source import load_source
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.graph.model import ABSENT, Operator, Tensor, constant

# Of the products, the weights or the largest feature map. Less does not repay lowering the model again.
_LEAST_SAVING = 0.02


class Narrowed(NamedTuple):
    model: bytes
    note: str


def narrowed(source: bytes) -> Narrowed | None:
    """It has the same operators and interface. None if there is next to nothing to gain."""
    if kind_of(source) == "tosa":
        return None
    model = load_source(source)
    channels = Channels(model.main)
    if not channels.kept:
        return None
    layers = [operator for operator, link in channels.links.items() if link.weighted]
    before = _sizes(layers)
    for operator in channels.links:
        _narrow_constants(operator, channels)
    for tensor, flags in channels.kept.items():
        tensor.shape = (*tensor.shape[:-1], int(flags.sum()))
        tensor.signature = tensor.signature and (*tensor.signature[:-1], tensor.shape[-1])
    products, weights, largest = 1 - _sizes(layers) / before
    if max(products, weights, largest) < _LEAST_SAVING:
        return None
    model.main.tensors = model.main.used_tensors()
    lost = [
        int((~channels.kept[each]).sum())
        for layer in layers
        for each in layer.outputs
        if each in channels.kept
    ]
    note = (
        f"Removed {sum(lost):,} channels, from {len(lost)} of {len(layers)} layers, that are "
        f"provably constant or unread: {products:.0%} of the multiplications and {weights:.0%} of the "
        "weights."
    )
    return Narrowed(write_model(model), note)


def _sizes(layers: list[Operator]) -> Array:
    maps, weights = [each.outputs[0] for each in layers], [each.inputs[1].size for each in layers]
    products = sum(y.size // y.shape[-1] * count for y, count in zip(maps, weights, strict=True))
    return np.maximum([products, sum(weights), max((y.size for y in maps), default=0)], 1)


def _narrow_constants(operator: Operator, channels: Channels) -> None:
    link, [y] = channels.links[operator], operator.outputs
    flags = channels.kept.get(y, np.ones(y.shape[-1], bool))
    if link.weighted:
        _narrow_layer(operator, link.weighted, flags, channels)
    elif flags.all():
        return
    elif operator.kind == "RESHAPE":
        shape = [*y.shape[:-1], int(flags.sum())]
        operator.inputs[1:] = [constant(f"{y.name}/shape", np.array(shape, np.int32))]
        operator.options = None
    else:
        tied = [tie.operand for tie in link.ties if tie.operand.is_constant]
        operator.inputs = [_holding(x, x.values[..., flags]) if x in tied else x for x in operator.inputs]


def _narrow_layer(operator: Operator, layer: Weighted, outputs: Array, channels: Channels) -> None:
    inputs = channels.kept.get(layer.x, np.ones(layer.x.shape[-1], bool))
    if inputs.all() and outputs.all():
        return
    values, biases = layer.weights.values, layer.biases
    if layer.is_depthwise:
        values = values[..., outputs]
    else:
        values = values[outputs][..., np.resize(inputs, values.shape[-1])]
        # A channel that goes is constant, or else has no weight in the channels that stay.
        up, down = layer.sums
        biases = biases + (up + down)[:, ~inputs] @ channels.ranges.centred(layer.x)[0, ~inputs]
    operator.inputs[1] = _holding(layer.weights, values, outputs)
    if layer.bias is not ABSENT:
        operator.inputs[2] = _holding(layer.bias, biases[outputs].astype(np.int32), outputs)


def _holding(tensor: Tensor, values: Array, outputs: Array | None = None) -> Tensor:
    """A copy, since other operators may share the constant. It keeps the scales of those output channels."""
    quantization = tensor.quantization
    if quantization and outputs is not None and len(quantization.scales) == len(outputs):
        pairs = (quantization.scales, quantization.zero_points)
        scales, zero_points = (tuple(np.resize(each, len(outputs))[outputs].tolist()) for each in pairs)
        quantization = replace(quantization, scales=scales, zero_points=zero_points)
    return constant(tensor.name, values, quantization)
