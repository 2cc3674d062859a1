"""ARG_MAX(x, axis) = ARG_MAX(x with that axis moved last, last)."""

import math
from collections.abc import Iterator

from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("ARG_MAX",) or not piece.operator.inputs[1].is_constant:
        return
    x, axis_operand = piece.operator.inputs
    axis = axis_operand.values.item() % len(x.shape)
    before, count, after = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    recipe = Recipe(piece.output)
    moved = recipe.transpose(recipe.reshape(x, (1, before, count, after)), (0, 1, 3, 2))
    operands = [moved, recipe.constant(3)]
    yield recipe.finish(
        recipe.add("ARG_MAX", operands, (1, before, after), piece.operator.options, piece.output)
    )


RULE = Rule("arg-max-over-depth", rewrites)
