"""Nearest resize by whole factors = copies of x joined along depth (for width), then along width (for height)."""

from collections.abc import Iterator

from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule

MAX_FACTOR = 256  # each copy is an NPU operation


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("RESIZE_NEAREST_NEIGHBOR",):
        return
    x, size = piece.operator.inputs
    batch, height, width, depth = x.shape
    _, new_height, new_width, _ = piece.output.shape
    (factor_h, rest_h), (factor_w, rest_w) = divmod(new_height, height), divmod(new_width, width)
    if not size.is_constant or rest_h or rest_w or max(factor_h, factor_w) > MAX_FACTOR:
        return
    recipe = Recipe(piece.output)
    wide = recipe.reshape(recipe.concat([x] * factor_w, axis=3), (batch, height, new_width, depth))
    yield recipe.finish(recipe.concat([wide] * factor_h, axis=2))


RULE = Rule("resize-as-copies", rewrites)
