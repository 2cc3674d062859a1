"""Operators that Vela 5.2 accepts and is known to compute wrongly, at least for some shapes."""

from collections.abc import Iterator
from typing import NamedTuple

from ai_edge_litert import schema_py_generated as schema

from farm.spec.target import Target
from workers.pipeline.formats.tflite.graph import Operator, Tensor

_SLICES = ("SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "UNPACK")
VIEWS = (*_SLICES, "RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_WINDOWED = ("AVERAGE_POOL_2D", "MAX_POOL_2D", "CONV_2D", "DEPTHWISE_CONV_2D")


class Suspect(NamedTuple):
    """What may go wrong. Simulating `context`, which ends with the operator, tells whether it does."""

    fault: str
    context: list[Operator]


def suspects(on_npu: list[Operator], target: Target) -> Iterator[tuple[Operator, Suspect]]:
    views: dict[Tensor, list[Operator]] = {}  # the slices and reshapes that lead up to a tensor
    for operator in on_npu:
        context = [*next((views[each] for each in operator.inputs if each in views), ()), operator]
        if operator.kind in VIEWS:
            views.update(dict.fromkeys(operator.outputs, context))
        elif fault := _fault(operator, target.family == "u85", any(each.kind in _SLICES for each in context)):
            yield operator, Suspect(fault, context)


def has_long_stride(operator: Operator) -> bool:
    if operator.kind not in _WINDOWED:
        return False
    strides = (operator.options.strideH, operator.options.strideW)
    return any(
        stride > 3 and size > 1 for stride, size in zip(strides, operator.outputs[0].shape[1:], strict=False)
    )


def _fault(operator: Operator, is_u85: bool, is_sliced: bool) -> str | None:
    if is_sliced and (operator.kind == "TRANSPOSE_CONV" or (is_u85 and has_long_stride(operator))):
        return "misplaces its window on an input that is a slice"
    if is_u85:
        return _fault_on_u85(operator)
    if operator.kind == "TRANSPOSE" and operator.inputs[0].dtype == "uint8" and _moves_data(operator):
        return "clamps the values of a uint8 TRANSPOSE"
    return None


def _fault_on_u85(operator: Operator) -> str | None:
    if operator.kind != "CONV_2D" and has_long_stride(operator):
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
