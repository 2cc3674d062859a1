"""REDUCE_MAX(x, axes) = MAXIMUM of the two halves of x, again and again. Likewise REDUCE_MIN.

Regor gets some reductions over depth, or over several axes, wrong.
"""

from collections.abc import Iterator

from workers.pipeline.legalize.operands import MISFIT, axes_of, integers, operands, require
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule

_PAIRWISE = {"REDUCE_MAX": "MAXIMUM", "REDUCE_MIN": "MINIMUM"}


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if len(piece.kinds) > 1 or piece.operator.kind not in _PAIRWISE:
        return
    (x, axes), output, recipe = operands(piece.operator, 2), piece.output, Recipe(piece.output)
    require(x.quantization == output.quantization and x.dtype == output.dtype, "it also rescales")
    rows = recipe.as_rows(x, axes_of(x, integers(axes, "axes").ravel().tolist()))
    require(rows.shape[0] == output.size, MISFIT)
    while (length := rows.shape[1]) > 1:
        half = -(-length // 2)  # of an odd length, both halves have the middle
        halves = [recipe.part(rows, 1, start, half) for start in (0, length - half)]
        rows = recipe.add(_PAIRWISE[piece.operator.kind], halves, halves[0].shape)
    yield recipe.finish(rows)


RULE = Rule("extreme-by-halves", rewrites)
