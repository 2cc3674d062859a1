"""Steps that keep values from one invocation to the next."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support.wide_graphs.growth import SIGNED, need
from workers.pipeline.formats.tflite.graph import ABSENT, Operator, Quantization, Tensor


def _symmetric(scale):
    return Quantization((float(np.float32(scale)),), (0,))


def lstm(net, x):
    need(net.dtype == "int8" and len(x.shape) == 3 and x.shape[1] <= 6 and x.shape[2] <= 32)
    (batch, steps, depth), units = x.shape, net.choice(4, 8, 12)
    hidden = Quantization((2**-7,), (net.number(-3, 3),))
    scale = 1 / (40 * np.sqrt(depth * np.mean(net.real[x] ** 2)))

    def gates(shape, deviation, dtype, scale):
        draws = (np.clip(net.random.normal(0, deviation, shape), -127, 127) for _ in range(4))
        return [net.parameter(each, dtype, _symmetric(scale)) for each in draws]

    def variable(dtype, quantization):
        tensor = net.tensor("state", np.zeros((batch, units)), dtype, quantization)
        tensor.is_variable = True
        return tensor

    operands = [
        x,
        *gates((units, depth), 40, "int8", scale),
        *gates((units, units), 40, "int8", 0.01),
        *[ABSENT] * 3,  # peepholes
        *gates((units,), 60, "int32", scale * x.quantization.scale),
        *[ABSENT] * 2,  # projection
        variable("int8", hidden),
        variable("int16", _symmetric(2**-11)),
        *[ABSENT] * 4,  # layer normalisation
    ]
    options = schema.UnidirectionalSequenceLSTMOptionsT(schema.ActivationFunctionType.TANH, cellClip=10.0)
    real = net.random.uniform(-0.6, 0.6, (batch, steps, units))  # only the range matters to what follows
    y = net.operator("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, real, options, quantization=hidden)
    net.last_operator().intermediates = [
        *(Tensor(f"{y.name}/gate_{gate}", "float32", (0,)) for gate in range(4)),
        Tensor(f"{y.name}/hidden", "int8", (0,), hidden),
    ]
    return y


def delay(net, x):
    """The sum of `x` and its last value, held in a resource variable as streaming models do."""
    need(net.dtype in SIGNED and x in net.made and net.chance(0.5))
    handle = net.tensor("handle", np.zeros(()), "resource")
    net.append(Operator("VAR_HANDLE", [], [handle], schema.VarHandleOptionsT("", handle.name)))
    net.start_with(handle.name, net.parameter(np.zeros(x.shape), x.dtype, x.quantization))
    last = net.operator("READ_VARIABLE", [handle], net.real[x][..., ::-1], quantization=x.quantization)
    net.append(Operator("ASSIGN_VARIABLE", [handle, x], []))
    return net.add(x, last)


STEPS = (lstm, lstm, delay)
