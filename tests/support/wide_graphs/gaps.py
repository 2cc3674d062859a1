"""Steps that Vela leaves to the CPU, or runs slowly, and that a rule rewrites."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support.wide_graphs.growth import EIGHT_BIT, need

_ARITHMETIC = {
    "ADD": (np.add, schema.AddOptionsT),
    "SUB": (np.subtract, schema.SubOptionsT),
    "MUL": (np.multiply, schema.MulOptionsT),
    "DIV": (np.divide, schema.DivOptionsT),
}


def _float_arithmetic(net, x):
    kind = net.choice(*_ARITHMETIC)
    if kind != "DIV" and net.chance(0.6):
        other = net.partner(x)
        need(not other.is_constant)
        other = net.dequantize(other)
    else:
        shape = net.choice((), x.shape[-1:], x.shape[-2:])
        other = net.parameter(net.random.uniform(0.5, 2, shape) * net.choice(1, 1, -1), "float32")
    compute, options = _ARITHMETIC[kind]
    is_clamped = net.chance(0.2)
    real = compute(net.real[x], net.real[other]).clip(0 if is_clamped else -np.inf)
    return net.moved(kind, [x, other], real, options(int(is_clamped)))


def _float_join(net, x):
    other = net.operand(x.shape)
    need(not other.is_constant)
    return net.concat([x, net.dequantize(other)], net.axis(x))


def _float_move(net, x):
    return net.choice(
        lambda: net.transpose(x, net.random.permutation(len(x.shape)).tolist()),
        lambda: net.reshape(x, x.shape[::-1]),
        lambda: net.pad(x, [(0, 0)] * (len(x.shape) - 1) + [(1, 2)]),
        lambda: net.unary("RELU", x),
    )()


def _float_reduction(net, x):
    kind, reduce = net.choice(("SUM", np.sum), ("MEAN", np.mean), ("REDUCE_MAX", np.max))
    axes = net.axes(x)
    real = reduce(net.real[x], axis=tuple(axes), keepdims=True)
    return net.moved(kind, [x, net.parameter(axes)], real, schema.ReducerOptionsT(True))


def float_island(net, x):
    y = net.dequantize(x)
    for _ in range(net.choice(1, 1, 2, 3)):
        y = net.choice(_float_arithmetic, _float_arithmetic, _float_join, _float_move, _float_reduction)(
            net, y
        )
    return net.quantize(y)


def wide_function(net, x):
    need(net.dtype == "int16")
    y = net.unary("GELU", x)
    net.last_operator().options = schema.GeluOptionsT(net.chance(0.5))
    return y


def _long(net, lengths):
    """Three axes, with a long one in the middle."""
    length = net.choice(*lengths)
    return net.source((1, length, net.number(1, 8000 // length)))


def long_mean(net, x):
    need(net.chance(0.3))
    return net.mean(_long(net, (4099, 4200, 5000, 7919)), [1], keep_dims=net.chance(0.5))


def large_pool(net, x):
    if is_tall := net.chance(0.3):
        x = _long(net, (260, 300, 400))
        x = net.reshape(x, (1, x.shape[1], *net.choice((1, x.shape[2]), (x.shape[2], 1))))
    x = net.image(x)
    kernel = (net.number(257, x.shape[1]), 1) if is_tall else (net.number(1, 12), net.number(9, 12))
    padding = net.choice("VALID", "VALID", "SAME") if is_tall else "SAME"
    return net.choice(net.max_pool, net.average_pool)(x, kernel, net.choice(1, 1, 2, 5), padding=padding)


def patches(net, x):
    x, stride = net.image(x), (net.choice(1, 2, 4, 4, 5), net.choice(4, 4, 6))
    kernel = net.choice(stride, stride, (3, 3), (7, 7))
    padding = net.choice("SAME", "VALID") if min(np.subtract(x.shape[1:3], kernel)) >= 0 else "SAME"
    if net.chance(0.3):
        return net.choice(net.depthwise, net.max_pool, net.average_pool)(x, kernel, stride, padding=padding)
    return net.conv(x, net.depth(), kernel, stride, padding=padding, activation=net.activation())


def masked(net, x):
    """A constant mask, as attention has, or a threshold."""
    need(len(x.shape) <= 4)
    other = net.alike(x, net.choice((1,), x.shape))
    if net.dtype in EIGHT_BIT and net.chance(0.5):
        threshold = net.constant((1,), -0.3, 0.3)
        flags = net.operator("GREATER", [x, threshold], net.real[x] > net.real[threshold], dtype="bool")
    else:
        flags = net.parameter(net.random.random(x.shape[net.axis(x) :]) < 0.6, "bool")
    real = np.where(net.real[flags], net.real[x], net.real[other])
    return net.operator("SELECT_V2", [flags, x, other], real, quantization=x.quantization)


def arg_extreme(net, x):
    """Over many values, or for the least."""
    x = x if net.dtype in EIGHT_BIT else net.retyped(x, "int8")
    if net.chance(0.5):
        x = net.reshape(x, (x.shape[0], x.size // x.shape[0]))
    kind, options = net.choice(("ARG_MIN", schema.ArgMinOptionsT), ("ARG_MAX", schema.ArgMaxOptionsT))
    axis = net.choice(len(x.shape) - 1, net.axis(x))
    real = np.asarray(net.real[x].argmax(axis))
    return net.operator(kind, [x, net.parameter(axis)], real, options(schema.TensorType.INT32), dtype="int32")


STEPS = (float_island, float_island, wide_function, long_mean, large_pool, patches, masked)
ENDINGS = (arg_extreme,)
