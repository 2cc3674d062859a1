"""STRIDED_SLICE with steps or masks that Regor refuses = plain slices along each axis."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from workers.pipeline.formats.tflite.graph import Operator
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("STRIDED_SLICE",) or not all(each.is_constant for each in piece.operator.inputs[1:]):
        return
    x, recipe = piece.operator.inputs[0], Recipe(piece.output)
    picked = np.arange(x.size).reshape(x.shape)[_subscript(piece.operator)]
    for axis, positions in enumerate(np.unravel_index(picked.ravel(), x.shape)):
        firsts = np.unique(positions, return_index=True)[1]
        x = recipe.take(x, axis, positions[np.sort(firsts)].tolist())
    yield recipe.finish(x)


def _subscript(operator: Operator) -> tuple[Any, ...]:
    """What the operator means in numpy's notation, from which it comes."""
    options, entries = operator.options, []
    begins, ends, steps = (tensor.values.ravel().tolist() for tensor in operator.inputs[1:])
    for position, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        bit = 1 << position
        whole = slice(
            None if options.beginMask & bit else begin, None if options.endMask & bit else end, step
        )
        choices = ((options.ellipsisMask, ...), (options.newAxisMask, None), (options.shrinkAxisMask, begin))
        entries.append(next((entry for mask, entry in choices if mask & bit), whole))
    return tuple(entries)


RULE = Rule("strided-slice-as-slices", rewrites)
