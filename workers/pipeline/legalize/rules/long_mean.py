"""MEAN of more than 4,096 values in a line = MEAN over the height and width of that line, folded.

A length with no such factors gets zeros, and a scale that makes up for them.
"""

import math
from collections.abc import Iterator

from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.legalize.layers import scaled
from workers.pipeline.legalize.operands import MISFIT, axes_of, integers, operands, require
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule

_LONGEST = 4096


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("MEAN",):
        return
    (x, axes), output, recipe = operands(piece.operator, 2), piece.output, Recipe(piece.output)
    reduced = axes_of(x, integers(axes, "axes").ravel().tolist())
    count = math.prod(x.shape[axis] for axis in reduced)
    if count <= _LONGEST:
        return
    require(count * output.size == x.size, MISFIT)
    kept = [axis for axis in range(len(x.shape)) if axis not in reduced]
    line = recipe.reshape(recipe.transpose(x, reduced + kept), (1, 1, count, output.size))
    # Vela sums at most 64 rows, and 4,096 values, in one kernel.
    fewest = -(-count // _LONGEST)
    height = next((each for each in range(fewest, 4 * fewest + 64) if count % each == 0), fewest)
    width = -(-count // height)
    if zeros := height * width - count:
        padded = recipe.pad(line, [(0, 0), (0, 0), (0, zeros), (0, 0)])
        line = recipe.relabel(padded, scaled(x, height * width / count).quantization)
    inputs = [recipe.reshape(line, (1, height, width, output.size)), recipe.constant([1, 2])]
    mean = recipe.add("MEAN", inputs, (1, 1, 1, output.size), schema.ReducerOptionsT(keepDims=True), output)
    yield recipe.finish(mean, rounds=bool(zeros) or x.dtype == "uint8")


RULE = Rule("long-mean-folded", rewrites)
