"""GATHER(x, [1, 2, 3, 6]) = CONCATENATION(x[1:4], x[6:7]), and GATHER_ND likewise on flattened axes."""

import math
from collections.abc import Iterator

import numpy as np

from farm.spec.build import Shape
from workers.pipeline.formats.tflite.graph import Tensor
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds not in (("GATHER",), ("GATHER_ND",)) or not piece.operator.inputs[1].is_constant:
        return
    x, indices = piece.operator.inputs
    if piece.kinds == ("GATHER_ND",):
        count = indices.shape[-1]
        flat = np.ravel(np.ravel_multi_index(tuple(indices.values.reshape(-1, count).T), x.shape[:count]))
        yield _slices(piece.output, x, (math.prod(x.shape[:count]), *x.shape[count:]), 0, flat.tolist())
    elif not piece.operator.options.batchDims:
        axis = piece.operator.options.axis % len(x.shape)
        yield _slices(piece.output, x, x.shape, axis, indices.values.ravel().tolist())


def _slices(output: Tensor, x: Tensor, shape: Shape, axis: int, indices: list[int]) -> Rewrite:
    shape, axis = _within_three_axes(shape, axis)
    recipe = Recipe(output)
    return recipe.finish(recipe.take(recipe.reshape(x, shape), axis, indices))


def _within_three_axes(shape: Shape, axis: int) -> tuple[Shape, int]:
    """Merge axes other than the gathered one, since Regor loops over anything but height, width and depth."""
    if len(shape) <= 3 or (len(shape) == 4 and shape[0] == 1):
        return shape, axis
    before, size, after = shape[:axis], shape[axis], shape[axis + 1 :]
    if not after:
        return (1, math.prod(before[:-1]), before[-1], size), 3
    if math.prod(before) == 1:
        return (1, size, math.prod(after[:-1]), after[-1]), 1
    return (1, math.prod(before), size, math.prod(after)), 2


RULE = Rule("gather-as-slices", rewrites)
