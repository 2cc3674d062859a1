"""CONCATENATION(a, an empty tensor, b) = CONCATENATION(a, b).

Regor refuses a whole model that has an empty tensor.
"""

from collections.abc import Iterator

from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.legalize.operands import options_of, require
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("CONCATENATION",) or all(each.size for each in piece.operator.inputs):
        return
    parts, output = [each for each in piece.operator.inputs if each.size], piece.output
    require(parts, "all of its parts are empty")
    options, recipe = options_of(piece.operator, schema.ConcatenationOptionsT), Recipe(output)
    yield recipe.finish(recipe.add("CONCATENATION", parts, output.shape, options, output))


RULE = Rule("concatenation-without-empties", rewrites)
