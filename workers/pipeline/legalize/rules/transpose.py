"""TRANSPOSE of uint8 = TRANSPOSE of int8, between two shifts by 128. `Recipe.transpose` adds the shifts."""

from collections.abc import Iterator

from workers.pipeline.legalize.operands import axes_of, integers, operands, require
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("TRANSPOSE",) or piece.output.dtype != "uint8":
        return
    x, permutation = operands(piece.operator, 2)
    order, recipe = integers(permutation, "axes").ravel().tolist(), Recipe(piece.output)
    require(len(axes_of(x, order)) == len(order) == len(x.shape), "it does not name each axis once")
    yield recipe.finish(recipe.transpose(x, [axis % len(order) for axis in order]))


RULE = Rule("transpose-as-int8", rewrites)
