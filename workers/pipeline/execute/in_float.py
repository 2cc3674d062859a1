"""A quantised operator by its definition: dequantise, run LiteRT's float kernel, and quantise again."""

from dataclasses import replace

import numpy as np

from workers.npu.memory import Array
from workers.pipeline.execute.reference import CannotRunError, Reference, fed_inputs
from workers.pipeline.execute.samples import Sample, TensorSpec, convert
from workers.pipeline.graph.model import Operator, Tensor


class InFloat:
    """For types and scales that have no sound integer kernel. It may round otherwise than one would."""

    def __init__(self, operator: Operator) -> None:
        operands = [*operator.inputs, *operator.outputs]
        if not any(map(_is_quantised, operands)) or any(tensor.is_variable for tensor in operands):
            raise CannotRunError(f"{operator.label} has no form in float")
        self._operator = operator
        floats = {tensor: _as_float(tensor) if _is_quantised(tensor) else tensor for tensor in operands}
        inputs, outputs = ([floats[each] for each in side] for side in (operator.inputs, operator.outputs))
        self._kernel = Reference(replace(operator, inputs=inputs, outputs=outputs))

    def invoke(self, sample: Sample) -> list[Array]:
        fed = zip(fed_inputs(self._operator), sample, strict=True)
        results = self._kernel.invoke([real_values(tensor, values) for tensor, values in fed])
        return [_stored(*each) for each in zip(self._operator.outputs, results, strict=True)]


def _is_quantised(tensor: Tensor) -> bool:
    return tensor.dtype in ("int8", "uint8", "int16", "int32", "int64") and bool(
        tensor.quantization and tensor.quantization.scale
    )


def _as_float(tensor: Tensor) -> Tensor:
    data = real_values(tensor, tensor.values).tobytes() if tensor.is_constant else None
    return replace(tensor, dtype="float32", quantization=None, data=data)


def real_values(tensor: Tensor, values: Array) -> Array:
    if not (quantization := tensor.quantization) or not _is_quantised(tensor):
        return values
    along = [-1 if axis == quantization.axis else 1 for axis in range(values.ndim)]
    scales, zero_points = (
        np.reshape(each, along) if len(each) > 1 else each[0]
        for each in (quantization.scales, quantization.zero_points)
    )
    return np.asarray((values.astype(np.float64) - zero_points) * scales, np.float32)


def _stored(tensor: Tensor, real: Array) -> Array:
    if not _is_quantised(tensor):
        return real
    spec = TensorSpec.of(tensor)._replace(shape=real.shape)
    return convert(np.nan_to_num(real).astype(np.float64), TensorSpec(real.shape, real.dtype), spec)
