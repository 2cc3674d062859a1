"""ARG_MAX of more than 127 values = the row, and then the column, of the first maximum in a grid of them.

For the column, each maximum scores higher the earlier its row, and every other value scores lowest.
"""

import math
from collections.abc import Iterator

import numpy as np

from workers.pipeline.graph.model import Tensor
from workers.pipeline.legalize.layers import binary, form, pooled
from workers.pipeline.legalize.operands import MISFIT, axes_of, integers, operands, quantization_of, require
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule

_MOST = 127


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("ARG_MAX",):
        return
    (x, axis), output, recipe = operands(piece.operator, 2), piece.output, Recipe(piece.output)
    axes = axes_of(x, integers(axis, "axes").ravel().tolist())[:1]
    count = x.shape[axes[0]]
    if count <= _MOST:
        return
    require(count * output.size == x.size, MISFIT)
    require(count <= _MOST**2, f"it takes at most {_MOST**2:,} values")
    require(output.dtype == "int32", "the NPU cannot add 64-bit indices")
    require(x.dtype in ("int8", "uint8"), f"{x.name!r} is not 8-bit")
    fewest, lines = -(-count // _MOST), output.size
    rows = next((each for each in range(fewest, math.isqrt(count) + 1) if count % each == 0), fewest)
    columns = -(-count // rows)
    values = recipe.reshape(recipe.retype(recipe.as_rows(x, axes), "int8"), (1, 1, lines, count))
    padded = recipe.pad(values, [(0, 0), (0, 0), (0, 0), (0, rows * columns - count)], -128)
    grid = recipe.reshape(padded, (1, lines, rows, columns))
    row_peaks = _peaks(recipe, recipe.transpose(grid, (0, 1, 3, 2)))
    peak = _peaks(recipe, recipe.reshape(row_peaks, (1, lines, rows, 1)))
    gaps = binary(recipe, "SUB", grid, peak, form("int8", quantization_of(x).scale / 256, 127))
    lateness = recipe.constant(127 - np.arange(rows).reshape(1, 1, rows, 1), "int8", gaps.quantization)
    row, column = (
        recipe.add("ARG_MAX", [each, recipe.constant(3)], (1, lines, 1), piece.operator.options, output)
        for each in (row_peaks, _peaks(recipe, binary(recipe, "ADD", gaps, lateness)))
    )
    yield recipe.finish(binary(recipe, "ADD", binary(recipe, "MUL", row, recipe.constant([columns])), column))


def _peaks(recipe: Recipe, x: Tensor) -> Tensor:
    """Over the width."""
    return pooled(recipe, "MAX_POOL_2D", x, (1, x.shape[2]))


RULE = Rule("arg-max-in-two-steps", rewrites)
