"""ARG_MAX(x, axis) = ARG_MAX(x with that axis moved last, last)."""

import math
from collections.abc import Iterator

from workers.pipeline.legalize.operands import axes_of, integers, operands
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("ARG_MAX",):
        return
    x, axis_operand = operands(piece.operator, 2)
    axis = axes_of(x, integers(axis_operand, "axes").ravel().tolist())[0]
    before, count, after = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    recipe = Recipe(piece.output)
    moved = recipe.transpose(recipe.reshape(x, (1, before, count, after)), (0, 1, 3, 2))
    # Regor cannot reshape 64-bit indices, so the input takes the shape that the result needs.
    shape = piece.output.shape if piece.output.dtype == "int64" else (1, before, after)
    inputs = [recipe.reshape(moved, (*shape, count)), recipe.constant(len(shape))]
    yield recipe.finish(recipe.add("ARG_MAX", inputs, shape, piece.operator.options, piece.output))


RULE = Rule("arg-max-over-depth", rewrites)
