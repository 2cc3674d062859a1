"""RESIZE(a batch) = RESIZE(one image with its members side by side in depth), split again.

On Ethos-U55 and U65, Regor fails on a whole model that resizes a batch.
"""

from collections.abc import Iterator

from workers.pipeline.legalize.operands import MISFIT, image_shape, operands, require
from workers.pipeline.legalize.recipe import Recipe, check_copies
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds not in (("RESIZE_BILINEAR",), ("RESIZE_NEAREST_NEIGHBOR",)):
        return
    operator, output, recipe = piece.operator, piece.output, Recipe(piece.output)
    (x, size), (batch, height, width, depth) = operands(operator, 2), image_shape(output)
    require(image_shape(x)[::3] == (batch, depth), MISFIT)
    if batch == 1:
        return
    check_copies(batch)
    joined = recipe.concat(recipe.split(x, batch, 0), 3)
    result = recipe.add(
        operator.kind, [joined, size], (1, height, width, batch * depth), operator.options, output
    )
    yield recipe.finish(recipe.concat(recipe.split(result, batch, 3), 0), rounds=True)


RULE = Rule("resize-batch-as-depth", rewrites)
