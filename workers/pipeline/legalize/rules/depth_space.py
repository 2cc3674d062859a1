"""DEPTH_TO_SPACE = slices of the depth, joined along the width. SPACE_TO_DEPTH is the reverse.

That is the transpose of [rows, width, block, depth] on its middle axes. Regor would run a real TRANSPOSE as
one operation for each row, and refuses it for a large image; this takes a few for each row of the block.
"""

from collections.abc import Iterator

from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.formats.tflite.graph import Tensor
from workers.pipeline.legalize.operands import MISFIT, image_shape, operands, options_of, require
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule

_WIDTH, _DEPTH = 2, 3


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds not in (("DEPTH_TO_SPACE",), ("SPACE_TO_DEPTH",)):
        return
    [x], recipe = operands(piece.operator, 1), Recipe(piece.output)
    batch, height, width, depth = image_shape(x)
    if piece.kinds == ("DEPTH_TO_SPACE",):
        block = options_of(piece.operator, schema.DepthToSpaceOptionsT).blockSize
        require(block > 0 and depth % block**2 == 0, MISFIT)
        yield recipe.finish(depth_to_space(recipe, x, block, block))
    else:
        block = options_of(piece.operator, schema.SpaceToDepthOptionsT).blockSize
        require(block > 0 and height % block == width % block == 0, MISFIT)
        rows = recipe.reshape(x, (batch, height // block, width, block * depth))
        yield recipe.finish(recipe.concat(recipe.split(rows, block, _WIDTH), _DEPTH))


def depth_to_space(recipe: Recipe, x: Tensor, block_h: int, block_w: int) -> Tensor:
    batch, height, width, depth = x.shape
    rows = recipe.concat(recipe.split(x, block_h, _DEPTH), _WIDTH)
    return recipe.reshape(rows, (batch, height * block_h, width * block_w, depth // (block_h * block_w)))


RULE = Rule("depth-space-as-slices", rewrites)
