"""FULLY_CONNECTED over n > 65,536 values = CONV_2D with a 1 x k kernel, over k columns of n / k channels.

The NPU's tensors have at most 65,536 channels, and Regor does not split a longer row.
"""

from collections.abc import Iterator

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.legalize.operands import (
    MISFIT,
    operands,
    options_of,
    quantization_of,
    require,
    weight_values,
)
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule

_MAX_DEPTH = 1 << 16
_MAX_COLUMNS = 64  # a kernel that Regor takes on every NPU


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("FULLY_CONNECTED",):
        return
    x, weights, bias = operands(piece.operator, 3, optional=1)
    if len(weights.shape) != 2 or weights.shape[1] <= _MAX_DEPTH:
        return
    values, quantization, (results, length) = weight_values(weights), quantization_of(weights), weights.shape
    rows = x.size // length
    require((rows * length, rows * results) == (x.size, piece.output.size), MISFIT)
    fewest = -(-length // _MAX_DEPTH)
    columns = next((count for count in range(fewest, _MAX_COLUMNS + 1) if length % count == 0), fewest)
    depth, recipe = -(-length // columns), Recipe(piece.output)
    amounts = [(0, 0), (0, columns * depth - length)]
    kernel = np.pad(values, amounts, constant_values=quantization.zero_point).reshape(
        results, 1, columns, depth
    )
    inputs = [
        recipe.reshape(recipe.pad(recipe.reshape(x, (rows, length)), amounts), (1, rows, columns, depth)),
        recipe.constant(kernel, weights.dtype, quantization),
        recipe.bias(bias, x, quantization, results),
    ]
    activation = options_of(piece.operator, schema.FullyConnectedOptionsT).fusedActivationFunction
    options = schema.Conv2DOptionsT(schema.Padding.VALID, 1, 1, activation)
    yield recipe.finish(
        recipe.add("CONV_2D", inputs, (1, rows, 1, results), options, piece.output), rounds=True
    )


RULE = Rule("wide-dense-as-convolution", rewrites)
