"""f(uint8) = f(int8), between two shifts by 128.

Regor mixes signed constants into these operators, or transposes their input, which clamps a uint8 to 127.
"""

from collections.abc import Iterator

from workers.pipeline.formats.tflite.graph import Tensor
from workers.pipeline.legalize.recipe import Recipe, shifted
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule

_KINDS = ("PRELU", "REDUCE_MAX", "REDUCE_MIN", "SELECT", "SELECT_V2")


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    operator, output = piece.operator, piece.output
    if len(piece.kinds) > 1 or operator.kind not in _KINDS or output.dtype != "uint8":
        return
    recipe = Recipe(output)
    inputs = [recipe.retype(each, "int8") if each.dtype == "uint8" else each for each in operator.inputs]
    signed = Tensor("", "int8", output.shape, shifted(output, "int8"))
    yield recipe.finish(
        recipe.retype(recipe.add(operator.kind, inputs, output.shape, operator.options, signed), "uint8"),
        rounds=True,
    )


RULE = Rule("uint8-as-int8", rewrites)
