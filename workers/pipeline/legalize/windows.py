"""The geometry of a convolution or a pooling, for the rules that change it."""

from typing import NamedTuple

from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.graph.model import Operator
from workers.pipeline.legalize.operands import MISFIT, image_shape, operands, options_of, require

WINDOWED = {
    "CONV_2D": schema.Conv2DOptionsT,
    "DEPTHWISE_CONV_2D": schema.DepthwiseConv2DOptionsT,
    "AVERAGE_POOL_2D": schema.Pool2DOptionsT,
    "MAX_POOL_2D": schema.Pool2DOptionsT,
}
POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
LONGEST_STRIDE = 3  # that the NPU has


class Sweep(NamedTuple):
    """How the window moves along one axis."""

    span: int  # of the kernel, with its dilation
    stride: int
    padding: tuple[int, int]  # before and after


def has_long_stride(operator: Operator) -> bool:
    options = operator.options
    if not isinstance(operator.options, WINDOWED.get(operator.kind, ())) or not operator.outputs:
        return False
    steps = zip((options.strideH, options.strideW), operator.outputs[0].shape[1:3], strict=False)
    return any(stride > LONGEST_STRIDE and count > 1 for stride, count in steps)


def sweeps(operator: Operator) -> list[Sweep]:
    """Along the height, and the width."""
    options = options_of(operator, WINDOWED[operator.kind])
    if isinstance(options, schema.Pool2DOptionsT):
        [x], spans = operands(operator, 1), (options.filterHeight, options.filterWidth)
    else:
        x, weights, _ = operands(operator, 3, optional=1)
        _, height, width, _ = image_shape(weights)
        spans = ((height - 1) * options.dilationHFactor + 1, (width - 1) * options.dilationWFactor + 1)
        require(min(options.dilationHFactor, options.dilationWFactor) > 0, "its dilation is not positive")
    strides, is_padded = (options.strideH, options.strideW), options.padding == schema.Padding.SAME
    require(min(*spans, *strides) > 0, "its kernel or stride is not positive")
    sizes, counts = image_shape(x)[1:3], image_shape(operator.outputs[0])[1:3]
    result = []
    for size, count, span, stride in zip(sizes, counts, spans, strides, strict=True):
        require(count == (size - (1 if is_padded else span)) // stride + 1, MISFIT)
        total = max((count - 1) * stride + span - size, 0)
        result.append(Sweep(span, stride, (total // 2, total - total // 2)))
    return result
