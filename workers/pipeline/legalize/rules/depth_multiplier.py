"""DEPTHWISE_CONV_2D with a depth multiplier m = the same with none, over each channel repeated m times.

Regor runs one convolution for each multiple, and loses the place and the clamp of their results.
"""

from collections.abc import Iterator
from copy import copy

from workers.pipeline.legalize.operands import MISFIT, require
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule
from workers.pipeline.legalize.windows import sweeps


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("DEPTHWISE_CONV_2D",):
        return
    sweeps(piece.operator)
    (x, *constants), options, output = piece.operator.inputs, copy(piece.operator.options), piece.output
    batch, height, width, depth = x.shape
    multiplier, spare = divmod(output.shape[3], depth)
    require(not spare, MISFIT)
    if multiplier == 1:
        return
    options.depthMultiplier, recipe = 1, Recipe(output)
    column = recipe.reshape(x, (1, batch * height, width * depth, 1))
    repeated = recipe.reshape(
        recipe.concat([column] * multiplier, 3), (batch, height, width, output.shape[3])
    )
    yield recipe.finish(
        recipe.add("DEPTHWISE_CONV_2D", [repeated, *constants], output.shape, options, output), rounds=True
    )


RULE = Rule("depth-multiplier-as-copies", rewrites)
