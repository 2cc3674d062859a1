"""BROADCAST_TO = copies of x, joined along each axis that grows."""

from collections.abc import Iterator

from workers.pipeline.legalize.operands import MISFIT, integers, operands, require
from workers.pipeline.legalize.recipe import Recipe, check_copies
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("BROADCAST_TO",):
        return
    (x, sizes), shape, recipe = operands(piece.operator, 2), piece.output.shape, Recipe(piece.output)
    integers(sizes, "sizes")
    require(len(x.shape) <= len(shape), MISFIT)
    x = recipe.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    for axis in reversed(range(len(shape))):
        require(x.shape[axis] in (1, shape[axis]), MISFIT)
        check_copies(shape[axis] // x.shape[axis])
        x = recipe.concat([x] * (shape[axis] // x.shape[axis]), axis)
    yield recipe.finish(x)


RULE = Rule("broadcast-as-copies", rewrites)
