"""Operators that Vela 5.2 accepts and is known to compute wrongly, at least for some shapes."""

from ai_edge_litert import schema_py_generated as schema

from farm.spec.target import Target
from workers.pipeline.graph.model import Operator, Tensor


def miscompile(operator: Operator, target: Target) -> str | None:
    """What may go wrong, for an operator that Regor took. Simulating it tells whether it does."""
    if target.family == "u85":
        return _on_u85(operator)
    if operator.kind == "TRANSPOSE" and operator.inputs[0].dtype == "uint8" and _moves_data(operator):
        return "clamps the values of a uint8 TRANSPOSE"
    return None


def has_long_stride(operator: Operator) -> bool:
    """Whether it is a window on each channel, taking steps of more than 3."""
    if operator.kind not in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "DEPTHWISE_CONV_2D"):
        return False
    steps = zip(
        (operator.options.strideH, operator.options.strideW), operator.outputs[0].shape[1:], strict=False
    )
    return any(stride > 3 and size > 1 for stride, size in steps)


def _on_u85(operator: Operator) -> str | None:
    if has_long_stride(operator):
        return "reads the wrong channels when a stride is above 3"
    options, inputs = operator.options, operator.inputs
    if operator.kind == "RESIZE_NEAREST_NEIGHBOR" and not (options.alignCorners or options.halfPixelCenters):
        sizes = zip(inputs[0].shape[1:3], operator.outputs[0].shape[1:3], strict=False)
        if any(old and new % old for old, new in sizes):
            return "picks the pixels of half_pixel_centers when the factor is not whole"
    if operator.kind == "TRANSPOSE_CONV" and options.padding == schema.Padding.SAME:
        axes = zip(inputs[1].shape[1:3], (options.strideH, options.strideW), strict=False)
        if any(kernel < stride and stride > 2 for kernel, stride in axes):
            return "shifts the output when the kernel is smaller than the stride"
    if operator.kind == "CONV_2D" and not inputs[1].is_constant and _has_several_scales(inputs[1]):
        return "uses one scale for all channels of weights that are not constant"
    return None


def _has_several_scales(tensor: Tensor) -> bool:
    return tensor.quantization is not None and len(set(tensor.quantization.scales)) > 1


def _moves_data(transpose: Operator) -> bool:
    order = transpose.inputs[1]
    return order.is_constant and order.values.ravel().tolist() != list(range(order.size))
