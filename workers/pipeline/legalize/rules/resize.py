"""A nearest resize = copies of x, joined.

By a whole factor, the copies are of all of x: side by side in depth they repeat each column, and in width,
each row. By any other factor, they are slices of the columns, and then the rows, that the resize picks.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.formats.tflite.graph import Tensor
from workers.pipeline.legalize.operands import MISFIT, image_shape, integers, operands, options_of, require
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule

_HEIGHT, _WIDTH = 1, 2


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("RESIZE_NEAREST_NEIGHBOR",):
        return
    (x, size), recipe = operands(piece.operator, 2), Recipe(piece.output)
    options = options_of(piece.operator, schema.ResizeNearestNeighborOptionsT)
    integers(size, "sizes")
    require(image_shape(x)[::3] == image_shape(piece.output)[::3], MISFIT)
    for axis in (_WIDTH, _HEIGHT):
        x = _resized(recipe, x, axis, _picks(x.shape[axis], piece.output.shape[axis], options))
    yield recipe.finish(x)


def _picks(old: int, new: int, options: Any) -> list[int]:
    """The input position of each output position, in the reference kernel's float32 arithmetic."""
    align_corners, half_pixel = options.alignCorners, options.halfPixelCenters
    corner = int(align_corners and new > 1)
    step = np.float32(old - corner) / np.float32(new - corner)
    positions = (np.arange(new, dtype=np.float32) + np.float32(0.5 * half_pixel)) * step
    picks: list[int] = np.minimum(
        (positions.astype(float) + 0.5 * align_corners).astype(int), old - 1
    ).tolist()
    return picks


def _resized(recipe: Recipe, x: Tensor, axis: int, picks: list[int]) -> Tensor:
    factor = len(picks) // x.shape[axis]
    if picks != np.repeat(range(x.shape[axis]), factor).tolist():
        return recipe.take(x, axis, picks)
    shape = (*x.shape[:axis], len(picks), *x.shape[axis + 1 :])
    return recipe.reshape(recipe.concat([x] * factor, axis + 1), shape)


RULE = Rule("resize-as-copies", rewrites)
