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
from workers.pipeline.legalize.operands import require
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
    graph, output = region(piece.operators, [piece.output]), piece.output
    if len(graph.inputs) != 1 or not _ELEMENTWISE.issuperset(piece.kinds):
        return
    [x] = graph.inputs
    require(x.dtype in _EIGHT_BIT and output.dtype in _EIGHT_BIT, "its input or its result is not 8-bit")
    require(
        x.size == output.size > 0 and all(map(_is_uniform, piece.operators)),
        "its function depends on the position",
    )
    samples = every_value(x)
    results = np.concatenate([result.ravel() for (result,) in run_region(graph, samples)])[:256]
    yield _look_up(x, output, results.astype(int) - np.iinfo(output.dtype).min)


def _is_uniform(operator: Operator) -> bool:
    """Whether each constant operand has one value throughout."""
    operands = operator.inputs[:1] if operator.kind in ("RESHAPE", "EXPAND_DIMS") else operator.inputs
    constants = [(bytes(tensor.data), tensor.size) for tensor in operands if tensor.data]
    return all(size and data == data[: len(data) // size] * size for data, size in constants)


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
