"""DIV by a constant = the product with its reciprocal."""

from collections.abc import Iterator

from workers.pipeline.execute.in_float import real_values
from workers.pipeline.graph.model import Operator, Tensor, constant
from workers.pipeline.legalize.operands import operands, quantization_of, require
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule
from workers.pipeline.legalize.rules.island import Island


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("DIV",):
        return
    (x, divisor), output, recipe = operands(piece.operator, 2), piece.output, Recipe(piece.output)
    require(divisor.is_constant, "its divisor is not constant")
    quantization_of(divisor)
    dividend, quotient = (Tensor("", "float32", each.shape) for each in (x, output))
    inputs = [dividend, constant("", real_values(divisor, divisor.values))]
    in_float = [
        Operator("DEQUANTIZE", [x], [dividend]),
        Operator("DIV", inputs, [quotient], piece.operator.options),
    ]
    yield recipe.finish(Island(recipe, in_float).rounded(quotient, output), rounds=True)


RULE = Rule("divide-as-multiply", rewrites)
