"""A pooling = the same along the width, then along the height.

A window that a border cuts short is a pooling of its own, with a smaller kernel. One that is too tall for
the NPU is turned on its side.
"""

from collections.abc import Iterator
from itertools import groupby

from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.graph.model import Tensor
from workers.pipeline.legalize.layers import pooled
from workers.pipeline.legalize.operands import require
from workers.pipeline.legalize.recipe import Recipe, check_copies
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule
from workers.pipeline.legalize.windows import LONGEST_STRIDE, POOLS, Sweep, has_long_stride, sweeps

_TALLEST = 256
_SIDEWAYS = (0, 2, 1, 3)


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    operator, output = piece.operator, piece.output
    if len(piece.kinds) > 1 or operator.kind not in POOLS:
        return
    (down, across), recipe, x = sweeps(operator), Recipe(output), operator.inputs[0]
    require(x.quantization == output.quantization, "it also rescales")
    x = _along(recipe, operator.kind, x, 2, across, output.shape[2])
    if down.span > _TALLEST:
        x = _along(recipe, operator.kind, recipe.transpose(x, _SIDEWAYS), 2, down, output.shape[1])
        x = recipe.transpose(x, _SIDEWAYS)
    else:
        x = _along(recipe, operator.kind, x, 1, down, output.shape[1])
    if activation := operator.options.fusedActivationFunction:
        x = recipe.add(
            "MAX_POOL_2D", [x], x.shape, schema.Pool2DOptionsT(schema.Padding.VALID, 1, 1, 1, 1, activation)
        )
    yield recipe.finish(x, rounds=operator.kind == "AVERAGE_POOL_2D")


def _along(recipe: Recipe, kind: str, x: Tensor, axis: int, sweep: Sweep, count: int) -> Tensor:
    if sweep.span == sweep.stride == 1:
        return x
    check_copies(count if sweep.stride > LONGEST_STRIDE else sum(sweep.padding) // sweep.stride)
    starts = range(-sweep.padding[0], count * sweep.stride - sweep.padding[0], sweep.stride)

    def is_inside(start: int) -> bool:
        return sweep.stride <= LONGEST_STRIDE and 0 <= start <= x.shape[axis] - sweep.span

    parts = []
    for together, group in groupby(starts, is_inside):
        for run in [[*group]] if together else ([start] for start in group):
            begin, end = max(run[0], 0), min(run[-1] + sweep.span, x.shape[axis])
            kernel, stride = [1, 1], [1, 1]
            kernel[axis - 1] = min(sweep.span, end - begin)
            stride[axis - 1] = sweep.stride if len(run) > 1 else 1
            parts.append(pooled(recipe, kind, recipe.part(x, axis, begin, end - begin), kernel, stride))
    return recipe.concat(parts, axis)


RULE = Rule("pool-by-axes", rewrites, has_long_stride)
