"""ARG_MIN(x) = ARG_MAX(-x)."""

from collections.abc import Iterator

from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.legalize.layers import inverted
from workers.pipeline.legalize.operands import operands, options_of
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("ARG_MIN",):
        return
    (x, axis), output, recipe = operands(piece.operator, 2), piece.output, Recipe(piece.output)
    options = schema.ArgMaxOptionsT(options_of(piece.operator, schema.ArgMinOptionsT).outputType)
    yield recipe.finish(recipe.add("ARG_MAX", [inverted(recipe, x), axis], output.shape, options, output))


RULE = Rule("arg-min-as-arg-max", rewrites)
