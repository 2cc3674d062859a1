"""Pooling or convolution with stride s > 3 = every s-th result of the same with stride 1."""

from collections.abc import Iterator
from copy import copy

from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.graph.model import Operator
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule
from workers.pipeline.legalize.windows import has_long_stride, sweeps


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    operator, output = piece.operator, piece.output
    if len(piece.kinds) > 1 or not has_long_stride(operator):
        return
    axes = sweeps(operator)
    options, x, recipe = copy(operator.options), operator.inputs[0], Recipe(output)
    options.strideH = options.strideW = 1
    is_padded = options.padding == schema.Padding.SAME
    sizes = [
        size if is_padded else size - each.span + 1 for size, each in zip(x.shape[1:3], axes, strict=True)
    ]
    y = recipe.add(operator.kind, operator.inputs, (x.shape[0], *sizes, output.shape[3]), options, output)
    for axis, (span, stride, (before, _)) in enumerate(axes, start=1):
        # A longer stride needs less padding before the first window.
        first = (span - 1) // 2 - before if is_padded else 0
        y = recipe.take(y, axis, range(first, first + output.shape[axis] * stride, stride))
    yield recipe.finish(y)


def _is_slow(operator: Operator) -> bool:
    """Other kinds have rules that compute no more than they keep."""
    return operator.kind == "DEPTHWISE_CONV_2D" and has_long_stride(operator)


RULE = Rule("long-stride-as-subsampling", rewrites, _is_slow)
