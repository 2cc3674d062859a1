"""A bilinear resize = along each axis in turn, a weighted sum of two lines of x for each line of the result.

An ADD weighs its operands by their scales. Where the weights repeat, one ADD serves every line of a phase.
Each pass is at most half a step from the true value, as the reference is, so the two differ by at most one.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from workers.npu.memory import Array
from workers.pipeline.graph.model import Tensor
from workers.pipeline.legalize.layers import binary, scaled
from workers.pipeline.legalize.operands import MISFIT, image_shape, integers, operands, options_of, require
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule

_ONE = 1 << 10  # of a position in the reference's signed kernels
_MOST_SUMS = 256  # each is a kernel, which takes time to compile, check and schedule


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("RESIZE_BILINEAR",):
        return
    (source, size), output = operands(piece.operator, 2), piece.output
    options = options_of(piece.operator, schema.ResizeBilinearOptionsT)
    integers(size, "sizes")
    require(image_shape(source)[::3] == image_shape(output)[::3], MISFIT)
    require(source.quantization == output.quantization, "it also rescales")
    # Columns are slower to read and write than rows, so they are blended while there are fewest rows.
    axes = (2, 1) if output.shape[1] > source.shape[1] else (1, 2)
    recipe, x = Recipe(output), source
    for axis in axes:
        x = _resized(recipe, x, axis, _positions(x, axis, output.shape[axis], options))
    yield recipe.finish(x, rounds=True)


def _positions(x: Tensor, axis: int, new: int, options: Any) -> Array:
    """Where each line of the result lies in `x`, with the reference's own rounding."""
    corner = int(options.alignCorners and new > 1)
    old, lines = x.shape[axis] - corner, np.arange(new)
    if x.dtype == "uint8":
        half = 0.5 * options.halfPixelCenters
        return np.asarray((lines + half) * (old / (new - corner)) - half)
    step = (_ONE * old + (new - corner) // 2) // (new - corner)
    return np.asarray((lines * step + (step // 2 - _ONE // 2) * options.halfPixelCenters) / _ONE)


def _resized(recipe: Recipe, x: Tensor, axis: int, positions: Array) -> Tensor:
    old, new = x.shape[axis], len(positions)
    if old == new and (positions == np.arange(old)).all():
        return x
    phases, stride = _period(positions)
    require(phases <= _MOST_SUMS, f"it would take {phases:,} sums on one axis, and the limit is {_MOST_SUMS}")
    if phases == new:
        return recipe.concat(
            [_blend(recipe, x, axis, each, 1, 1) for each in positions.clip(0, old - 1)], axis
        )
    repeats, before = -(-new // phases), int(positions[0] < 0)
    reach = max(math.ceil(positions[phases - 1]) + (repeats - 1) * stride + 1, repeats * stride - before)
    framed = recipe.take(x, axis, np.arange(-before, reach).clip(0, old - 1).tolist())
    blends = [_blend(recipe, framed, axis, each + before, repeats, stride) for each in positions[:phases]]
    shape = (*x.shape[:axis], repeats * phases, *x.shape[axis + 1 :])
    return recipe.part(recipe.reshape(recipe.concat(blends, axis + 1), shape), axis, 0, new)


def _period(positions: Array) -> tuple[int, int]:
    """After how many lines of the result, and of the input, the weights repeat."""
    for phases in range(1, min(len(positions) // 2, _MOST_SUMS) + 1):
        steps = positions[phases:] - positions[:-phases]
        if round(steps[0]) and np.allclose(steps, round(steps[0]), 0, 1e-6):
            return phases, round(steps[0])
    return len(positions), 0


def _blend(recipe: Recipe, x: Tensor, axis: int, position: float, count: int, stride: int) -> Tensor:
    """`count` lines, from `position` on."""
    first, share = int(position), float(position % 1)
    if share < 1e-6 or share > 1 - 1e-6:
        return recipe.every(x, axis, round(position), count, stride)
    near, far = (
        recipe.relabel(recipe.every(x, axis, start, count, stride), scaled(x, weight).quantization)
        for start, weight in ((first, 1 - share), (first + 1, share))
    )
    return binary(recipe, "ADD", near, far, x)


RULE = Rule("bilinear-as-sums", rewrites)
