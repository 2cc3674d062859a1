"""TRANSPOSE_CONV of any stride = a CONV_2D with channels for each phase of the stride, interleaved.

Along an axis of stride s, output[y * s + phase] is the sum over j of x[y - j] * weights[j * s + phase].
No products with inserted zeros are computed.
"""

from collections.abc import Iterator

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.execute.samples import Array
from workers.pipeline.formats.tflite.graph import Quantization, Tensor
from workers.pipeline.legalize.operands import (
    MISFIT,
    image_shape,
    integers,
    operands,
    options_of,
    quantization_of,
    require,
    weight_values,
)
from workers.pipeline.legalize.recipe import Recipe, check_copies
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule
from workers.pipeline.legalize.rules.depth_space import depth_to_space


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("TRANSPOSE_CONV",):
        return
    size, weights, x, bias = operands(piece.operator, 4, optional=1)
    options, output = options_of(piece.operator, schema.TransposeConvOptionsT), piece.output
    integers(size, "sizes")
    require(image_shape(weights)[::3] == (image_shape(output)[3], image_shape(x)[3]), MISFIT)
    strides = np.array([options.strideH, options.strideW])
    require(strides.min() > 0, "its stride is not positive")
    check_copies(int(strides.max()))
    kernel, wanted = np.array(weights.shape[1:3]), np.array(output.shape[1:3])
    taps = -(-kernel // strides)
    skipped = _skipped(options.padding, kernel, strides, wanted)
    rows = -(-(skipped + wanted) // strides)  # of the convolution's result that are needed
    after = np.maximum(rows - x.shape[1:3], 0)
    phases, depth = int(strides.prod()), output.shape[3]

    recipe = Recipe(output)
    padded = recipe.pad(x, [(0, 0), *zip((taps - 1).tolist(), after.tolist(), strict=True), (0, 0)])
    quantization = _tiled(quantization_of(weights), phases)
    inputs = [
        padded,
        recipe.constant(_by_phase(weights, strides, taps), weights.dtype, quantization),
        recipe.bias(bias, x, quantization, phases * depth),
    ]
    convolution = schema.Conv2DOptionsT(schema.Padding.VALID, 1, 1, options.fusedActivationFunction)
    shape = (x.shape[0], *(after + x.shape[1:3]).tolist(), phases * depth)
    result = depth_to_space(
        recipe, recipe.add("CONV_2D", inputs, shape, convolution, output), *strides.tolist()
    )
    yield recipe.finish(recipe.slice(result, (0, *skipped.tolist(), 0), output.shape))


def _skipped(padding: int, kernel: Array, strides: Array, wanted: Array) -> Array:
    """Rows and columns before the output starts: the padding of the convolution that this one transposes."""
    if padding == schema.Padding.VALID:
        return np.zeros(2, int)
    total: Array = np.maximum((wanted - 1) // strides * strides + kernel - wanted, 0)
    return total // 2


def _by_phase(weights: Tensor, strides: Array, taps: Array) -> Array:
    depth, height, width, input_depth = weights.shape
    full = np.full((depth, *(taps * strides), input_depth), quantization_of(weights).zero_point)
    full[:, :height, :width] = weight_values(weights)
    split = full.reshape(depth, taps[0], strides[0], taps[1], strides[1], input_depth)
    return split[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5).reshape(-1, *taps, input_depth)


def _tiled(quantization: Quantization, phases: int) -> Quantization:
    if len(quantization.scales) == 1:
        return quantization
    return Quantization(quantization.scales * phases, quantization.zero_points * phases)


RULE = Rule("transpose-conv-by-phases", rewrites)
