"""Any elementwise function of one tensor, float steps and all = a look-up in a table.

For 8 bits it has 256 entries, and for 16 bits, 512 straight segments. TFLite has no operator for a table.
Regor makes one for TANH and for EXP, so those stand in, and the table is replaced in the compiled file. Their
scales are drawn from the real table's contents, so that Regor merges only tables that are equal.
"""

import zlib
from collections.abc import Iterator
from itertools import product

import numpy as np

from workers.npu.memory import Array
from workers.pipeline.execute.pitfalls import COMPARISONS
from workers.pipeline.graph.flow import region
from workers.pipeline.graph.model import Operator, Quantization, Tensor
from workers.pipeline.legalize.exactness import every_value, run_region
from workers.pipeline.legalize.operands import require
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule

_ELEMENTWISE = {
    *("QUANTIZE", "DEQUANTIZE", "CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS"),
    *("ABS", "CEIL", "COS", "EXP", "FLOOR", "LOG", "NEG", "ROUND", "RSQRT", "SIGN", "SIN", "SQRT", "SQUARE"),
    *("ELU", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "TANH"),
    *("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"),
    *("ADD", "ATAN2", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MUL", "POW", "SQUARED_DIFFERENCE", "SUB"),
    *("MAXIMUM", "MINIMUM", "SELECT", "SELECT_V2", "LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT", *COMPARISONS),
}
_SEGMENTS, _SEGMENT_LENGTH = 512, 128


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    graph, output = region(piece.operators, [piece.output]), piece.output
    if len(graph.inputs) != 1 or not _ELEMENTWISE.issuperset(piece.kinds) or output.dtype == "bool":
        return
    [x] = graph.inputs
    is_wide = x.dtype == output.dtype == "int16"
    require(
        is_wide or {x.dtype, output.dtype} <= {"int8", "uint8"},
        "its input and result are not both of 8 or of 16 bits",
    )
    require(
        x.size == output.size > 0 and all(map(_is_uniform, piece.operators)),
        "its function depends on the position",
    )
    samples = every_value(x)
    results = np.concatenate([result.ravel() for (result,) in run_region(graph, samples)]).astype(int)
    if is_wide:
        yield _interpolation(x, output, results[: 1 << 16].reshape(_SEGMENTS, _SEGMENT_LENGTH))
    else:
        yield _look_up(x, output, results[:256] - np.iinfo(output.dtype).min)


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


def _interpolation(x: Tensor, output: Tensor, segments: Array) -> Rewrite:
    """Each segment gets the best of the lines near that between its ends."""
    firsts, rises = (
        segments[:, 0],
        (segments[:, -1] - segments[:, 0]) * _SEGMENT_LENGTH / (_SEGMENT_LENGTH - 1),
    )
    nearby = product((0, -1, 1), (0, -1, 1, -2, 2))
    lines = np.stack([np.stack([firsts + up, rises.round().astype(int) + tilt], 1) for up, tilt in nearby])
    lines = lines.clip(-(2**15), 2**15 - 1)
    values = (
        lines[..., :1]
        + (lines[..., 1:] * np.arange(_SEGMENT_LENGTH) + _SEGMENT_LENGTH // 2) // _SEGMENT_LENGTH
    )
    errors = np.abs(values.clip(-(2**15), 2**15 - 1) - segments).max(axis=2)
    error = errors.min(axis=0).max()
    require(error <= 1, f"the NPU's table of {_SEGMENTS} straight segments would be {error} steps off")
    table = lines[errors.argmin(axis=0), range(_SEGMENTS)].astype("<i2").tobytes()
    gain, height = divmod(zlib.crc32(table), 1 << 16)
    recipe = Recipe(output)
    argument = recipe.relabel(
        recipe.reshape(x, x.shape or (1,)), Quantization((1 / (2**15 + gain / 4),), (0,))
    )
    result = recipe.add("EXP", [argument], argument.shape)
    result.quantization = Quantization((1 / (2**13 + height / 32),), (0,))
    return recipe.finish(recipe.relabel(result, output.quantization), table, rounds=bool(error))


RULE = Rule("function-as-table", rewrites)
