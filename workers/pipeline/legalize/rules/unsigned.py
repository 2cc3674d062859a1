"""f(uint8) = f(int8), between two shifts by 128.

Regor builds these from steps that mix signed and unsigned operands, and then fails on the whole model.
"""

from collections.abc import Iterator

from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.graph.model import Tensor
from workers.pipeline.legalize.operands import MISFIT, require
from workers.pipeline.legalize.recipe import Recipe, shifted
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule

_KINDS = ("PRELU", "SELECT", "SELECT_V2")


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    operator, output = piece.operator, piece.output
    if len(piece.kinds) > 1 or operator.kind not in _KINDS or output.dtype != "uint8":
        return
    require(output.shape and output.size, MISFIT)
    recipe = Recipe(output)
    inputs = [recipe.retype(each, "int8") if each.dtype == "uint8" else each for each in operator.inputs]
    signed = Tensor("", "int8", output.shape, shifted(output, "int8"))
    result = recipe.add(operator.kind, inputs, output.shape, operator.options, signed)
    # Regor would merge the last shift into a MAXIMUM that cannot apply it, so a copy comes between them.
    depth = output.shape[-1]
    image = recipe.reshape(result, (1, 1, output.size // depth, depth))
    copied = recipe.add("AVERAGE_POOL_2D", [image], image.shape, schema.Pool2DOptionsT(0, 1, 1, 1, 1))
    yield recipe.finish(recipe.retype(copied, "uint8"), rounds=True)


RULE = Rule("uint8-as-int8", rewrites)
