"""MIRROR_PAD([a, b, c], 2 before) = CONCATENATION(c, b, [a, b, c]), along each axis in turn.

Regor mirrors only the height and width of an image, and leaves any other border unwritten.
"""

from collections.abc import Iterator

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.legalize.operands import MISFIT, integers, operands, options_of, require
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("MIRROR_PAD",):
        return
    x, paddings = operands(piece.operator, 2)
    amounts, recipe = integers(paddings, "paddings"), Recipe(piece.output)
    require(amounts.shape == (len(x.shape), 2) and (amounts >= 0).all(), MISFIT)
    require(tuple(amounts.sum(axis=1) + x.shape) == piece.output.shape, MISFIT)
    reflects = options_of(piece.operator, schema.MirrorPadOptionsT).mode == schema.MirrorPadMode.REFLECT
    for axis in reversed(range(len(x.shape))):
        picks = np.pad(np.arange(x.shape[axis]), amounts[axis], "reflect" if reflects else "symmetric")
        x = recipe.take(x, axis, picks.tolist())
    yield recipe.finish(x)


RULE = Rule("mirror-pad-as-slices", rewrites)
