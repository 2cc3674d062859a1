"""Elementwise steps and reductions."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support.wide_graphs.growth import DTYPES, EIGHT_BIT, SIGNED, need
from workers.pipeline.graph.model import Quantization

# The types that the reference kernels have for each function.
_FUNCTIONS = {
    **dict.fromkeys(("LOGISTIC", "TANH", "RELU", "RELU6"), DTYPES),
    **dict.fromkeys(("HARD_SWISH", "GELU", "RELU_0_TO_1", "RELU_N1_TO_1"), EIGHT_BIT),
    **dict.fromkeys(("ABS", "EXP", "LOG", "RSQRT"), SIGNED),
    "ELU": ("int8",),
}


def function(net, x):
    kind = net.choice(*_FUNCTIONS)
    need(net.dtype in _FUNCTIONS[kind] and np.abs(net.real[x]).max() < 20)
    if kind in ("LOG", "RSQRT"):
        x = net.add(net.unary("ABS", x), net.constant((1,), 0.3, 1))
    y = net.unary(kind, x)
    if kind == "GELU":
        net.last_operator().options = schema.GeluOptionsT(net.chance(0.5))
    return y


def negate(net, x):
    """The reference negates the stored values, so the zero point is mirrored. It overflows on the lowest
    value, which a wider range keeps away."""
    need(net.dtype in SIGNED and net.chance(0.5))
    x = net.quantize(
        x, Quantization((x.quantization.scale * 1.25,), (round(x.quantization.zero_point * 0.8),))
    )
    mirrored = Quantization(x.quantization.scales, (-x.quantization.zero_point,))
    return net.operator("NEG", [x], -net.real[x], quantization=mirrored)


def float_function(net, x):
    """What the converter leaves in float, having no quantised kernel for it."""
    y = net.dequantize(x)
    for kind in net.choice(
        ["NEG"], ["NEG"], ["ABS", "SQRT"], ["SIN"], ["COS", "SQUARE"], ["HARD_SWISH"], ["ELU"]
    ):
        y = net.unary(kind, y)
    return net.quantize(y)


def leaky_relu(net, x):
    return net.leaky_relu(x, net.choice(0.01, 0.1, 0.2, 0.5, 1.5, -0.3))


def prelu(net, x):
    need(net.dtype in EIGHT_BIT)  # no reference has a sound 16-bit kernel
    shape = net.choice(x.shape[-1:], (1,) * (len(x.shape) - 2) + x.shape[-1:], (1,), x.shape[-2:])
    return net.prelu(x, net.constant(shape, net.choice(-1, 0), net.choice(0.5, 1.5)))


def softmax(net, x):
    return net.softmax(x)


def requantize(net, x):
    if net.chance(0.5):
        return net.quantize(x, net.fit(net.real[x] * net.random.uniform(0.8, 2)))
    other = net.choice("uint8", "int16") if net.dtype == "int8" else "int8"
    return net.retyped(net.retyped(x, other), net.dtype)


def binary(net, x):
    operands = (x, net.partner(x))[:: net.choice(1, -1)]
    return net.choice(net.add, net.sub, net.mul)(*operands, activation=net.activation())


def extreme(net, x):
    kind, pick = net.choice(("MINIMUM", np.minimum), ("MAXIMUM", np.maximum))
    other = net.alike(x, net.choice(x.shape, x.shape[-1:], (1,)))
    return net.moved(kind, [x, other], pick(net.real[x], net.real[other]))


def squared_difference(net, x):
    need(net.dtype == "int8")
    other = net.partner(x)
    return net.operator("SQUARED_DIFFERENCE", [x, other], (net.real[x] - net.real[other]) ** 2)


def divide(net, x):
    need(net.dtype in EIGHT_BIT)
    divisor = net.constant(net.choice(x.shape[-1:], (1,)), 0.5, 2)
    return net.operator("DIV", [x, divisor], net.real[x] / net.real[divisor], schema.DivOptionsT())


def _reduction(net, x):
    axes = [1, 2] if len(x.shape) == 4 and net.chance(0.4) else net.axes(x)
    return [net.spelled(axis, x) for axis in axes], len(axes) == len(x.shape) or net.chance(0.5)


def total(net, x):
    axes, keep_dims = _reduction(net, x)
    return net.choice(net.mean, net.sum)(x, axes, keep_dims=keep_dims)


def reduce_extreme(net, x):
    kind, pick = net.choice(("REDUCE_MIN", np.min), ("REDUCE_MAX", np.max))
    axes, keep_dims = _reduction(net, x)
    real = pick(net.real[x], axis=tuple(axes), keepdims=keep_dims)
    return net.moved(kind, [x, net.parameter(axes)], real, schema.ReducerOptionsT(keep_dims))


STEPS = (
    *(function,) * 7,
    *(binary,) * 5,
    *(total,) * 3,
    *(
        negate,
        float_function,
        leaky_relu,
        prelu,
        softmax,
        requantize,
        extreme,
        squared_difference,
        divide,
        reduce_extreme,
    ),
)
