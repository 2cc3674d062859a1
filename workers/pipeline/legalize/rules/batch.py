"""RESIZE(a batch) = CONCATENATION(RESIZE(each of its members)).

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
    (x, size), (batch, *shape) = operands(operator, 2), image_shape(output)
    require(image_shape(x)[0] == batch, MISFIT)
    if batch == 1:
        return
    check_copies(batch)
    members = recipe.split(x, batch, 0)
    results = [
        recipe.add(operator.kind, [each, size], (1, *shape), operator.options, output) for each in members
    ]
    yield recipe.finish(recipe.concat(results, 0), rounds=True)


RULE = Rule("resize-one-by-one", rewrites)
