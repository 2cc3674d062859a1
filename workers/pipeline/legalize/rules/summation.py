"""SUM(x, axes) = SUM(x as [kept, reduced], 1).

Regor sums over the first of several axes and ignores the others.
"""

from collections.abc import Iterator

from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.legalize.operands import MISFIT, axes_of, integers, operands, require
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("SUM",):
        return
    x, axes = operands(piece.operator, 2)
    recipe = Recipe(piece.output)
    rows = recipe.as_rows(x, axes_of(x, integers(axes, "axes").ravel().tolist()))
    require(rows.shape[0] == piece.output.size, MISFIT)
    options = schema.ReducerOptionsT(keepDims=True)
    yield recipe.finish(
        recipe.add("SUM", [rows, recipe.constant([1])], (rows.shape[0], 1), options, piece.output),
        rounds=True,
    )


RULE = Rule("sum-over-one-axis", rewrites)
