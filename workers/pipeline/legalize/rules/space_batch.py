"""SPACE_TO_BATCH_ND = PAD, then each phase of the block as a slice, joined along the batch.

BATCH_TO_SPACE_ND is the reverse. Regor takes them only around a convolution, which it dilates, and then pads
evenly whatever the paddings say. That shifts a causal convolution.
"""

import math
from collections.abc import Iterator

from workers.pipeline.formats.tflite.graph import Tensor
from workers.pipeline.legalize.operands import MISFIT, integers, operands, require
from workers.pipeline.legalize.recipe import Recipe, check_copies
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule

_WIDTH, _DEPTH = 2, 3


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds not in (("SPACE_TO_BATCH_ND",), ("BATCH_TO_SPACE_ND",)):
        return
    (x, block_sizes, margins), recipe = operands(piece.operator, 3), Recipe(piece.output)
    blocks, amounts = integers(block_sizes, "blocks").ravel().tolist(), integers(margins, "margins")
    require(len(x.shape) == len(piece.output.shape) == len(blocks) + 2 and min(blocks) > 0, MISFIT)
    require(amounts.shape == (len(blocks), 2) and amounts.min() >= 0, MISFIT)
    check_copies(sum(blocks))
    sides = [(0, 0), *map(tuple, amounts.tolist()), (0, 0)]
    if piece.kinds == ("SPACE_TO_BATCH_ND",):
        x = recipe.pad(x, sides)
        for axis in range(len(blocks), 0, -1):
            x = _to_batch(recipe, x, axis, blocks[axis - 1])
    else:
        for axis, block in enumerate(blocks, start=1):
            x = _from_batch(recipe, x, axis, block)
        shape = [size - sum(side) for size, side in zip(x.shape, sides, strict=True)]
        x = recipe.slice(x, [before for before, _ in sides], shape)
    yield recipe.finish(x)


def _to_batch(recipe: Recipe, x: Tensor, axis: int, block: int) -> Tensor:
    require(x.shape[axis] % block == 0, MISFIT)
    length = block * math.prod(x.shape[axis + 1 :])
    phases = recipe.split(recipe.reshape(x, (1, 1, x.size // length, length)), block, _DEPTH)
    shape = [x.shape[0] * block, *x.shape[1:]]
    shape[axis] //= block
    return recipe.reshape(recipe.concat(phases, _WIDTH), shape)


def _from_batch(recipe: Recipe, x: Tensor, axis: int, block: int) -> Tensor:
    require(x.shape[0] % block == 0, MISFIT)
    length = math.prod(x.shape[axis + 1 :])
    phases = recipe.split(recipe.reshape(x, (1, 1, x.size // length, length)), block, _WIDTH)
    shape = [x.shape[0] // block, *x.shape[1:]]
    shape[axis] *= block
    return recipe.reshape(recipe.concat(phases, _DEPTH), shape)


RULE = Rule("space-batch-as-slices", rewrites)
