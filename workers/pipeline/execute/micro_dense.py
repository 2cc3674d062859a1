"""FULLY_CONNECTED as TensorFlow Lite Micro and CMSIS-NN compute it. They round twice, LiteRT once."""

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType as Activation

from workers.pipeline.execute.fixed_point import scaled, scaled_wide
from workers.pipeline.execute.samples import Array, TensorSpec, convert
from workers.pipeline.formats.tflite.graph import ABSENT, Operator

_CLAMPS = {
    Activation.NONE: (-np.inf, np.inf),
    Activation.RELU: (0, np.inf),
    Activation.RELU6: (0, 6),
    Activation.RELU_N1_TO_1: (-1, 1),
}


def is_integer_dense(operator: Operator) -> bool:
    """Whether the operator is a FULLY_CONNECTED that `micro_dense` computes."""
    return (
        operator.kind == "FULLY_CONNECTED"
        and operator.inputs[0].dtype == operator.outputs[0].dtype in ("int8", "int16")
        and operator.inputs[1].dtype == "int8"
        and all(tensor.quantization for tensor in (*operator.inputs[:2], *operator.outputs))
        and _activation(operator) in _CLAMPS
    )


def micro_dense(operator: Operator, operands: list[Array]) -> Array:
    """The operator's result. `operands` has the values of each of its inputs."""
    source, weights, bias = [*operator.inputs, ABSENT][:3]
    given, result = TensorSpec.of(source), TensorSpec.of(operator.outputs[0])
    rows = operands[0].reshape(-1, weights.shape[-1]).astype(np.int64) - given.zero_point
    sums = rows @ operands[1].astype(np.int64).T + (0 if bias is ABSENT else operands[2])

    assert weights.quantization
    scales = [given.scale * scale for scale in weights.quantization.scales]
    if len(scales) == 1:  # the runtime multiplies one scale in single precision, and several in double
        scales = [float(np.float32(scales[0]))] * sums.shape[1]
    asks_for_int32 = bias is ABSENT and getattr(operator.options, "quantizedBiasType", 0) != 0
    is_wide = source.dtype == "int16" and bias.dtype != "int32" and not asks_for_int32
    rescale = scaled_wide if is_wide else scaled
    steps = np.stack(
        [rescale(sums[:, channel], scale / result.scale) for channel, scale in enumerate(scales)], 1
    )

    clamp = np.array(_CLAMPS[_activation(operator)])
    low, high = convert(clamp, TensorSpec((2,), clamp.dtype), result._replace(shape=(2,)))
    return np.asarray(np.clip(steps + result.zero_point, low, high), result.dtype).reshape(result.shape)


def _activation(operator: Operator) -> int:
    return getattr(operator.options, "fusedActivationFunction", Activation.NONE)
