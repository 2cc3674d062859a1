"""Any elementwise function of one 8-bit tensor, float steps and all = a look-up in a table of 256 entries.

TFLite has no operator for a table. Regor makes one for TANH, so a TANH stands in, and its table is replaced
in the compiled file. Its scales are drawn from the real table's contents, so that Regor merges only tables
that are equal.
"""

import zlib
from collections.abc import Iterator

import numpy as np

from workers.pipeline.execute.samples import Array
from workers.pipeline.formats.tflite.flow import region
from workers.pipeline.formats.tflite.graph import Operator, Quantization, Tensor
from workers.pipeline.legalize.exactness import every_value, run_region
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule

_EIGHT_BIT = ("int8", "uint8")
_ELEMENTWISE = {
    *("QUANTIZE", "DEQUANTIZE", "CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS"),
    *("ABS", "CEIL", "COS", "EXP", "FLOOR", "LOG", "NEG", "ROUND", "RSQRT", "SIGN", "SIN", "SQRT", "SQUARE"),
    *("ELU", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "TANH"),
    *("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"),
    *("ADD", "ATAN2", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MUL", "POW", "SQUARED_DIFFERENCE", "SUB"),
    *("MAXIMUM", "MINIMUM"),
}


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    graph = region(piece.operators, [piece.output])
    if len(graph.inputs) != 1 or not all(map(_is_elementwise, piece.operators)):
        return
    x, output = graph.inputs[0], piece.output
    if x.dtype not in _EIGHT_BIT or output.dtype not in _EIGHT_BIT or x.size != output.size:
        return
    samples = every_value(x)
    results = np.concatenate([result.ravel() for (result,) in run_region(graph, samples)])[:256]
    yield _look_up(x, output, results.astype(int) - np.iinfo(output.dtype).min)


def _is_elementwise(operator: Operator) -> bool:
    """With a constant that varies, the function would depend on the position."""
    operands = operator.inputs[:1] if operator.kind in ("RESHAPE", "EXPAND_DIMS") else operator.inputs
    constants = [tensor.values for tensor in operands if tensor.is_constant]
    return operator.kind in _ELEMENTWISE and all(len(np.unique(values)) == 1 for values in constants)


def _look_up(x: Tensor, output: Tensor, levels: Array) -> Rewrite:
    """`levels` counts from the lowest value of the output's type."""
    lowest = int(np.iinfo(x.dtype).min)
    table = (levels + lowest).astype(x.dtype).tobytes()
    gain, height, shift, _ = zlib.crc32(table).to_bytes(4)
    recipe = Recipe(output)
    shaped = recipe.reshape(x, x.shape or (1,))
    argument = recipe.relabel(shaped, Quantization((1 / (40 + gain / 8),), (lowest + 96 + shift // 4,)))
    result = recipe.add("TANH", [argument], argument.shape)
    result.quantization = Quantization((1 / (94 + height / 8),), (lowest + 128,))
    return recipe.finish(recipe.relabel(recipe.retype(result, output.dtype), output.quantization), table)


RULE = Rule("function-as-table", rewrites)
