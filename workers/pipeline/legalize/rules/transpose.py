"""TRANSPOSE of uint8 = TRANSPOSE of int8, between two shifts by 128. `Recipe.transpose` adds the shifts."""

from collections.abc import Iterator

from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if (
        piece.kinds != ("TRANSPOSE",)
        or piece.output.dtype != "uint8"
        or not piece.operator.inputs[1].is_constant
    ):
        return
    x, order = piece.operator.inputs
    recipe = Recipe(piece.output)
    yield recipe.finish(recipe.transpose(x, order.values.tolist()))


RULE = Rule("transpose-as-int8", rewrites)
