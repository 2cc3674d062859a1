"""TRANSPOSE_CONV of any stride = a CONV_2D with channels for each phase of the stride, interleaved.

Along an axis of stride s, output[y * s + phase] is the sum over j of x[y - j] * weights[j * s + phase].
No products with inserted zeros are computed.
"""

from collections.abc import Iterator

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.execute.samples import Array
from workers.pipeline.formats.tflite.graph import ABSENT, Quantization, Tensor
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule
from workers.pipeline.legalize.rules.depth_space import depth_to_space


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("TRANSPOSE_CONV",):
        return
    size, weights, x, bias, *_ = *piece.operator.inputs, ABSENT
    if not (size.is_constant and weights.is_constant and bias.is_constant and weights.quantization):
        return
    options, output = piece.operator.options, piece.output
    strides = np.array([options.strideH, options.strideW])
    kernel, wanted = np.array(weights.shape[1:3]), np.array(output.shape[1:3])
    taps = -(-kernel // strides)
    skipped = _skipped(options.padding, kernel, strides, wanted)
    rows = -(-(skipped + wanted) // strides)  # of the convolution's result that are needed
    after = np.maximum(rows - x.shape[1:3], 0)
    phases, depth = int(strides.prod()), output.shape[3]

    recipe = Recipe(output)
    padded = recipe.pad(x, [(0, 0), *zip((taps - 1).tolist(), after.tolist(), strict=True), (0, 0)])
    operands = [
        padded,
        recipe.constant(
            _by_phase(weights, strides, taps), weights.dtype, _tiled(weights.quantization, phases)
        ),
        _tiled_bias(recipe, bias, x, weights.quantization, phases, depth),
    ]
    convolution = schema.Conv2DOptionsT(schema.Padding.VALID, 1, 1, options.fusedActivationFunction)
    shape = (x.shape[0], *(after + x.shape[1:3]).tolist(), phases * depth)
    result = depth_to_space(
        recipe, recipe.add("CONV_2D", operands, shape, convolution, output), *strides.tolist()
    )
    yield recipe.finish(recipe.slice(result, (0, *skipped.tolist(), 0), output.shape))


def _skipped(padding: int, kernel: Array, strides: Array, wanted: Array) -> Array:
    """Rows and columns before the output starts: the padding of the convolution that this one transposes."""
    if padding == schema.Padding.VALID:
        return np.zeros(2, int)
    total: Array = np.maximum((wanted - 1) // strides * strides + kernel - wanted, 0)
    return total // 2


def _by_phase(weights: Tensor, strides: Array, taps: Array) -> Array:
    assert weights.quantization
    depth, height, width, input_depth = weights.shape
    full = np.full((depth, *(taps * strides), input_depth), weights.quantization.zero_point)
    full[:, :height, :width] = weights.values
    split = full.reshape(depth, taps[0], strides[0], taps[1], strides[1], input_depth)
    return split[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5).reshape(-1, *taps, input_depth)


def _tiled(quantization: Quantization, phases: int) -> Quantization:
    if len(quantization.scales) == 1:
        return quantization
    return Quantization(quantization.scales * phases, quantization.zero_points * phases)


def _tiled_bias(
    recipe: Recipe, bias: Tensor, x: Tensor, weights: Quantization, phases: int, depth: int
) -> Tensor:
    assert x.quantization
    scales = tuple(scale * x.quantization.scale for scale in weights.scales)
    quantization = _tiled(Quantization(scales, (0,) * len(scales)), phases)
    if bias is ABSENT:
        return recipe.constant(
            np.zeros(phases * depth), "int64" if x.dtype == "int16" else "int32", quantization
        )
    return recipe.constant(np.tile(bias.values, phases), bias.dtype, quantization)


RULE = Rule("transpose-conv-by-phases", rewrites)
