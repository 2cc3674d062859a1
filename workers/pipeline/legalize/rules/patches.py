"""A window with a stride above 3 = one that moves by one, over x with each stride's pixels side by side.

Vela would compute each pixel of the result in a kernel of its own.
"""

import math
from collections.abc import Iterator
from copy import copy
from dataclasses import replace

import numpy as np

from workers.pipeline.graph.model import Operator, Tensor
from workers.pipeline.legalize.layers import unit_steps
from workers.pipeline.legalize.operands import MISFIT, quantization_of, require, weight_values
from workers.pipeline.legalize.recipe import Recipe, check_copies
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule
from workers.pipeline.legalize.windows import LONGEST_STRIDE, Sweep, has_long_stride, sweeps


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    operator = piece.operator
    if piece.kinds not in (("CONV_2D",), ("DEPTHWISE_CONV_2D",)) or not has_long_stride(operator):
        return
    down, across = sweeps(operator)
    require(operator.inputs[0].shape[3] == operator.inputs[1].shape[3], "it is grouped, or has a multiplier")
    if operator.kind == "DEPTHWISE_CONV_2D":
        yield _depthwise(operator)
        return
    if down.stride > LONGEST_STRIDE and piece.output.shape[1] > 1:
        yield _convolution(operator, down.stride, across.stride)
    # A width that need not be cut or padded is folded with no copy, and the NPU's own stride does the rest.
    columns = math.gcd(across.stride, operator.inputs[0].shape[2])
    is_free = across.stride <= LONGEST_STRIDE * columns and not any(across.padding)
    yield _convolution(operator, 1, columns if is_free else across.stride)


def _convolution(operator: Operator, rows: int, columns: int) -> Rewrite:
    """So many rows and columns go side by side in the depth."""
    (x, _, *bias), [y], (down, across) = operator.inputs, operator.outputs, sweeps(operator)
    recipe, options, folds = Recipe(y), unit_steps(copy(operator.options)), (rows, columns)
    require(x.shape[0] == y.shape[0], MISFIT)
    kernel = _folded_weights(operator, folds)
    taps_h, taps_w = kernel.shape[1:3]
    step = down.stride // rows
    options.strideW = across.stride // columns
    height, width = (y.shape[1] - 1) * step + taps_h, (y.shape[2] - 1) * options.strideW + taps_w
    folded = _folded_input(recipe, operator, folds, height, width)
    if step <= LONGEST_STRIDE:
        options.strideH = step
        result = recipe.add("CONV_2D", [folded, kernel, *bias], y.shape, options, y)
    else:
        check_copies(y.shape[1])
        bands = (recipe.part(folded, 1, row * step, taps_h) for row in range(y.shape[1]))
        shape = (y.shape[0], 1, *y.shape[2:])
        result = recipe.concat(
            [recipe.add("CONV_2D", [each, kernel, *bias], shape, options, y) for each in bands], 1
        )
    return recipe.finish(result, rounds=x.dtype != "int8")


def _depthwise(operator: Operator) -> Rewrite:
    """Windows that do not overlap become the rows of an image, with a kernel as wide as that."""
    (x, _, *bias), [y], (down, across) = operator.inputs, operator.outputs, sweeps(operator)
    recipe, kernel = Recipe(y), _folded_weights(operator, (down.stride, across.stride))
    require(kernel.shape[:3] == (1, 1, 1), "its windows overlap")
    require(x.shape[::3] == y.shape[::3], MISFIT)
    taps, depth = down.stride * across.stride, y.shape[3]
    folded = _folded_input(recipe, operator, (down.stride, across.stride), *y.shape[1:3])
    inputs = [
        recipe.reshape(folded, (1, y.size // depth, taps, depth)),
        recipe.reshape(kernel, (1, 1, taps, depth)),
    ]
    options = unit_steps(copy(operator.options))
    result = recipe.add(operator.kind, inputs + bias, (1, y.size // depth, 1, depth), options, y)
    return recipe.finish(result, rounds=x.dtype != "int8")


def _folded_input(
    recipe: Recipe, operator: Operator, folds: tuple[int, int], height: int, width: int
) -> Tensor:
    x, (down, across), (rows, columns) = operator.inputs[0], sweeps(operator), folds
    if rows == 1 and not any(across.padding) and x.shape[2] % columns == 0:  # Regor copies what is cut first
        lines = recipe.reshape(x, (*x.shape[:2], x.shape[2] // columns, columns * x.shape[3]))
        return recipe.part(_framed(recipe, lines, 1, down, height), 2, 0, width)
    x = _framed(recipe, _framed(recipe, x, 1, down, height * rows), 2, across, width * columns)
    lines = recipe.reshape(x, (x.shape[0], height, rows * width, columns * x.shape[3]))
    return recipe.concat(recipe.split(lines, rows, 2), 3)


def _framed(recipe: Recipe, x: Tensor, axis: int, sweep: Sweep, size: int) -> Tensor:
    """With its padding before, and cut or padded to `size`."""
    before = sweep.padding[0]
    amounts = [(0, 0)] * 4
    amounts[axis] = before, max(size - before - x.shape[axis], 0)
    return recipe.pad(recipe.part(x, axis, 0, min(x.shape[axis], size - before)), amounts)


def _folded_weights(operator: Operator, folds: tuple[int, int]) -> Tensor:
    weights, options, (down, across) = operator.inputs[1], operator.options, sweeps(operator)
    require(weights.dtype in ("int8", "uint8"), "its weights are not 8-bit")
    values, (count, _, _, depth) = weight_values(weights), weights.shape
    height, width = -(-down.span // folds[0]), -(-across.span // folds[1])
    spread = np.full(
        (count, height * folds[0], width * folds[1], depth), quantization_of(weights).zero_point, values.dtype
    )
    spread[:, : down.span : options.dilationHFactor, : across.span : options.dilationWFactor] = values
    folded = (
        spread.reshape(count, height, folds[0], width, -1).swapaxes(2, 3).reshape(count, height, width, -1)
    )
    return replace(
        weights, name=f"{weights.name}/folded", shape=folded.shape, data=folded.tobytes(), signature=None
    )


RULE = Rule("long-stride-as-depth", rewrites, has_long_stride)
