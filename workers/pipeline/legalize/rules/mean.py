"""MEAN over depth, or over any other axes = MEAN over the width of [1, kept, reduced, 1]."""

import math
from collections.abc import Iterator

from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.legalize.operands import axes_of, integers, operands
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("MEAN",):
        return
    x, axes = operands(piece.operator, 2)
    reduced = axes_of(x, integers(axes, "axes").ravel().tolist())
    kept = [axis for axis in range(len(x.shape)) if axis not in reduced]
    count, results = math.prod(x.shape[axis] for axis in reduced), piece.output.size
    recipe = Recipe(piece.output)
    rows = recipe.reshape(recipe.transpose(x, kept + reduced), (1, results, count, 1))
    options = schema.ReducerOptionsT(keepDims=True)
    yield recipe.finish(
        recipe.add("MEAN", [rows, recipe.constant([2])], (1, results, 1, 1), options, piece.output)
    )


RULE = Rule("mean-over-width", rewrites)
