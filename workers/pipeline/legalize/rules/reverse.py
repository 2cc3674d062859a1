"""REVERSE_V2 = the slices of x, joined in the opposite order."""

from collections.abc import Iterator

from workers.pipeline.legalize.operands import axes_of, integers, operands
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("REVERSE_V2",):
        return
    (x, axes), recipe = operands(piece.operator, 2), Recipe(piece.output)
    for axis in axes_of(x, integers(axes, "axes").ravel().tolist()):
        x = recipe.take(x, axis, range(x.shape[axis])[::-1])
    yield recipe.finish(x)


RULE = Rule("reverse-as-slices", rewrites)
