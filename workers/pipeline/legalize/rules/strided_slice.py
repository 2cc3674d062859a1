"""STRIDED_SLICE with steps or masks that Regor refuses = plain slices along each axis."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.formats.tflite.graph import Operator
from workers.pipeline.legalize.operands import MISFIT, integers, operands, options_of, require
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import DeclinedError, Piece, Rewrite, Rule


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("STRIDED_SLICE",):
        return
    x, recipe = operands(piece.operator, 4)[0], Recipe(piece.output)
    subscript = _subscript(piece.operator)
    try:
        picked = np.arange(x.size).reshape(x.shape)[subscript]
    except IndexError as error:
        raise DeclinedError(f"its bounds do not fit its input: {error}") from None
    require(x.shape and picked.size == piece.output.size, MISFIT)
    for axis, positions in enumerate(np.unravel_index(picked.ravel(), x.shape)):
        firsts = np.unique(positions, return_index=True)[1]
        x = recipe.take(x, axis, positions[np.sort(firsts)].tolist())
    yield recipe.finish(x)


def _subscript(operator: Operator) -> tuple[Any, ...]:
    """What the operator means in numpy's notation, from which it comes."""
    options, entries = options_of(operator, schema.StridedSliceOptionsT), []
    begins, ends, steps = (integers(tensor, "bounds").ravel().tolist() for tensor in operator.inputs[1:])
    require(
        len(begins) == len(ends) == len(steps) and all(steps), "its bounds differ in length, or a step is 0"
    )
    for position, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        bit = 1 << position
        whole = slice(
            None if options.beginMask & bit else begin, None if options.endMask & bit else end, step
        )
        choices = ((options.ellipsisMask, ...), (options.newAxisMask, None), (options.shrinkAxisMask, begin))
        entries.append(next((entry for mask, entry in choices if mask & bit), whole))
    return tuple(entries)


RULE = Rule("strided-slice-as-slices", rewrites)
