"""A bilinear resize = along each axis in turn, a weighted sum of two lines of x for each line of the result.

An ADD weighs its operands by their scales. Where the weights repeat, one ADD serves many columns.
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

_HEIGHT, _WIDTH = 1, 2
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
    _, height, width, _ = output.shape
    require(height <= _MOST_SUMS, f"it would take {height:,} sums of rows, and the limit is {_MOST_SUMS}")
    recipe = Recipe(output)
    x = _widened(recipe, source, _positions(source, _WIDTH, width, options))
    # Each row of the result is a sum of its own, even of a row with itself, so that the checks locate it.
    positions = _positions(x, _HEIGHT, height, options).clip(0, x.shape[_HEIGHT] - 1)
    rows = [_sum(recipe, x, _HEIGHT, each, 1, 1) for each in positions]
    yield recipe.finish(recipe.concat(rows, _HEIGHT), rounds=True)


def _positions(x: Tensor, axis: int, new: int, options: Any) -> Array:
    """Where each line of the result lies in `x`, with the reference's own rounding."""
    corner = int(options.alignCorners and new > 1)
    old, lines = x.shape[axis] - corner, np.arange(new)
    if x.dtype == "uint8":
        half = 0.5 * options.halfPixelCenters
        return np.asarray((lines + half) * (old / (new - corner)) - half)
    step = (_ONE * old + (new - corner) // 2) // (new - corner)
    return np.asarray((lines * step + (step // 2 - _ONE // 2) * options.halfPixelCenters) / _ONE)


def _widened(recipe: Recipe, x: Tensor, positions: Array) -> Tensor:
    axis, old, new = _WIDTH, x.shape[_WIDTH], len(positions)
    if old == new and (positions == np.arange(old)).all():
        return x
    phases, stride = _period(positions)
    require(phases <= _MOST_SUMS, f"it would take {phases:,} sums of columns, and the limit is {_MOST_SUMS}")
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
    if _is_whole(position):
        return recipe.every(x, axis, round(position), count, stride)
    return _sum(recipe, x, axis, position, count, stride)


def _sum(recipe: Recipe, x: Tensor, axis: int, position: float, count: int, stride: int) -> Tensor:
    first, share = int(position), float(position % 1)
    terms = [(round(position), 0.5)] * 2 if _is_whole(position) else [(first, 1 - share), (first + 1, share)]
    near, far = (
        recipe.relabel(recipe.every(x, axis, start, count, stride), scaled(x, weight).quantization)
        for start, weight in terms
    )
    return binary(recipe, "ADD", near, far, x)


def _is_whole(position: float) -> bool:
    return abs(position - round(position)) < 1e-6


RULE = Rule("bilinear-as-sums", rewrites)
