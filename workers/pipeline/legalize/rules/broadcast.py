"""BROADCAST_TO = copies of x, joined along each axis that grows."""

from collections.abc import Iterator

from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("BROADCAST_TO",) or not piece.operator.inputs[1].is_constant:
        return
    x, shape, recipe = piece.operator.inputs[0], piece.output.shape, Recipe(piece.output)
    x = recipe.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    for axis in reversed(range(len(shape))):
        x = recipe.concat([x] * (shape[axis] // x.shape[axis]), axis)
    yield recipe.finish(x)


RULE = Rule("broadcast-as-copies", rewrites)
