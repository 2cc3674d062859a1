"""f([a, b, c, d, e], [c, 1, 1]) = f([a * b, c, d * e], [1, c, 1]).

Neighbours that broadcast alike become one axis. With more than four, Regor reads the wrong part of an
operand of a broadcast or a matrix product.
"""

import math
from collections.abc import Iterator
from itertools import groupby

from workers.pipeline.legalize.operands import MISFIT, operands, require
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule

_KINDS = ("ADD", "SUB", "MUL", "MINIMUM", "MAXIMUM", "SQUARED_DIFFERENCE", "PRELU", "BATCH_MATMUL")
_MAX_RANK = 4


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    operator, output, rank = piece.operator, piece.output, len(piece.output.shape)
    if len(piece.kinds) > 1 or operator.kind not in _KINDS or rank <= _MAX_RANK:
        return
    inputs, recipe = operands(operator, 2), Recipe(output)
    require(all(len(each.shape) <= rank for each in inputs), MISFIT)
    shapes = [(1,) * (rank - len(each.shape)) + each.shape for each in (*inputs, output)]
    outer = rank - 2 if operator.kind == "BATCH_MATMUL" else rank
    axes = [axis for axis in range(outer) if output.shape[axis] > 1]
    runs = [list(run) for _, run in groupby(axes, lambda axis: [shape[axis] > 1 for shape in shapes])] or [[]]
    *merged, result = (
        [*(math.prod(shape[axis] for axis in run) for run in runs), *shape[outer:]] for shape in shapes
    )
    require(len(result) <= _MAX_RANK, f"its operands broadcast along {len(result)} separate axes")
    inputs = [recipe.reshape(*pair) for pair in zip(inputs, merged, strict=True)]
    yield recipe.finish(recipe.add(operator.kind, inputs, result, operator.options, output), rounds=True)


RULE = Rule("axes-merged", rewrites)
