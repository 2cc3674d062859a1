"""A window with SAME padding = the same window with VALID padding, over a padded copy of x.

The NPU pads by at most 127, and Regor lets a larger amount wrap round. It would fold a plain PAD back into
the window, so the copy gets one row too many, which a slice then drops.
"""

from collections.abc import Iterator
from copy import copy

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.legalize.operands import quantization_of, require
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule
from workers.pipeline.legalize.windows import WINDOWED, sweeps


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    operator = piece.operator
    if len(piece.kinds) > 1 or operator.kind not in WINDOWED:
        return
    (top, bottom), sides = (each.padding for each in sweeps(operator))
    if not any((top, bottom, *sides)):
        return
    require(operator.kind != "AVERAGE_POOL_2D", "an average leaves its padding out of the count")
    (x, *constants), options, recipe = operator.inputs, copy(operator.options), Recipe(piece.output)
    quantization_of(x)
    options.padding = schema.Padding.VALID
    filler = np.iinfo(x.dtype).min if operator.kind == "MAX_POOL_2D" else None
    padded = recipe.pad(x, [(0, 0), (top, bottom + 1), sides, (0, 0)], filler)
    inputs = [recipe.part(padded, 1, 0, padded.shape[1] - 1), *constants]
    yield recipe.finish(
        recipe.add(operator.kind, inputs, piece.output.shape, options, piece.output), rounds=True
    )


RULE = Rule("padding-as-copy", rewrites)
