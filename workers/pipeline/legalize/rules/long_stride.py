"""Pooling or convolution with stride s > 3 = every s-th result of the same with stride 1."""

from collections.abc import Iterator
from copy import copy

from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.formats.tflite.graph import Operator
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule

_WINDOWED = ("AVERAGE_POOL_2D", "MAX_POOL_2D", "CONV_2D", "DEPTHWISE_CONV_2D")


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    operator, output = piece.operator, piece.output
    if not _has_long_stride(operator):
        return
    options, (x, *constants) = copy(operator.options), operator.inputs
    if constants:
        _, height, width, _ = constants[0].shape
        spans = ((height - 1) * options.dilationHFactor + 1, (width - 1) * options.dilationWFactor + 1)
    else:
        spans = (options.filterHeight, options.filterWidth)
    strides, options.strideH, options.strideW = (options.strideH, options.strideW), 1, 1
    is_padded = options.padding == schema.Padding.SAME
    sizes = [size if is_padded else size - span + 1 for size, span in zip(x.shape[1:3], spans, strict=True)]
    recipe = Recipe(output)
    y = recipe.add(operator.kind, operator.inputs, (x.shape[0], *sizes, output.shape[3]), options, output)
    for axis, span, stride in zip((1, 2), spans, strides, strict=True):
        reach = (output.shape[axis] - 1) * stride
        # A longer stride needs less padding before the first window.
        first = (span - 1) // 2 - max(reach + span - x.shape[axis], 0) // 2 if is_padded else 0
        y = recipe.take(y, axis, range(first, first + reach + 1, stride))
    yield recipe.finish(y)


def _has_long_stride(operator: Operator) -> bool:
    if operator.kind not in _WINDOWED:
        return False
    strides = (operator.options.strideH, operator.options.strideW)
    return any(
        stride > 3 and size > 1 for stride, size in zip(strides, operator.outputs[0].shape[1:], strict=False)
    )


RULE = Rule("long-stride-as-subsampling", rewrites)
