"""GATHER(x, [1, 2, 3, 6]) = CONCATENATION(x[1:4], x[6:7]), and GATHER_ND likewise on flattened axes."""

import math
from collections.abc import Iterator

from ai_edge_litert import schema_py_generated as schema

from farm.spec.build import Shape
from workers.pipeline.formats.tflite.graph import Tensor
from workers.pipeline.legalize.operands import axes_of, flat_indices, integers, operands, options_of, require
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds not in (("GATHER",), ("GATHER_ND",)):
        return
    x, indices = operands(piece.operator, 2)
    if piece.kinds == ("GATHER_ND",):
        picks, count = flat_indices(indices, x.shape), indices.shape[-1]
        yield _slices(piece.output, x, (math.prod(x.shape[:count]), *x.shape[count:]), 0, picks)
    else:
        options = options_of(piece.operator, schema.GatherOptionsT)
        require(not options.batchDims, "each member of its batch has indices of its own")
        [axis], picks = axes_of(x, [options.axis]), integers(indices, "indices").ravel().tolist()
        require(min(picks) >= 0 and max(picks) < x.shape[axis], "one of its indices is out of range")
        yield _slices(piece.output, x, x.shape, axis, picks)


def _slices(output: Tensor, x: Tensor, shape: Shape, axis: int, indices: list[int]) -> Rewrite:
    shape, axis = _within_three_axes(shape, axis)
    recipe = Recipe(output)
    return recipe.finish(recipe.take(recipe.reshape(x, shape), axis, indices))


def _within_three_axes(shape: Shape, axis: int) -> tuple[Shape, int]:
    """Merge axes other than the gathered one, since Regor loops over anything but height, width and depth."""
    if len(shape) <= 3 or (len(shape) == 4 and shape[0] == 1):
        return shape, axis
    before, size, after = shape[:axis], shape[axis], shape[axis + 1 :]
    if not after:
        return (1, math.prod(before[:-1]), before[-1], size), 3
    if math.prod(before) == 1:
        return (1, size, math.prod(after[:-1]), after[-1]), 1
    return (1, math.prod(before), size, math.prod(after)), 2


RULE = Rule("gather-as-slices", rewrites)
