"""QUANTIZE(NEG(DEQUANTIZE(x))) = MUL(x, -1)."""

from collections.abc import Iterator

from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.formats.tflite.graph import Quantization
from workers.pipeline.legalize.operands import operands, quantization_of
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("DEQUANTIZE", "NEG", "QUANTIZE"):
        return
    [x] = operands(piece.operators[0], 1)
    quantization_of(x)
    recipe = Recipe(piece.output)
    zero_point = 1 if x.dtype == "uint8" else 0
    minus_one = recipe.constant([zero_point - 1], x.dtype, Quantization((1.0,), (zero_point,)))
    yield recipe.finish(recipe.add("MUL", [x, minus_one], x.shape, schema.MulOptionsT(), piece.output))


RULE = Rule("negate-as-multiply", rewrites)
