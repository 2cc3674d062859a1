"""Steps through booleans and plain integers, and the endings that give those as outputs."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support.wide_graphs.growth import EIGHT_BIT, need

_COMPARISONS = {
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
}


def _compared(net, x):
    kind, x = net.choice(*_COMPARISONS), net.image(x) if len(x.shape) > 4 else x
    if net.dtype == "int16":  # the reference has few 16-bit comparisons, and ignores their scales
        x, other = (net.retyped(each, "int8") for each in (x, net.alike(x, x.shape)))
    else:
        other = net.alike(x, x.shape) if "EQUAL" in kind else net.partner(x)
    if max(x.quantization.scale, other.quantization.scale) >= 1:  # the reference would abort
        return _compared(net, net.source(x.shape))
    return net.operator(kind, [x, other], _COMPARISONS[kind](net.real[x], net.real[other]), dtype="bool")


def mask(net, x):
    flags, kind = _compared(net, x), net.choice(None, "LOGICAL_NOT", "LOGICAL_AND", "LOGICAL_OR")
    if kind == "LOGICAL_NOT":
        return net.operator(kind, [flags], ~net.real[flags], dtype="bool")
    if kind:
        other, combine = _compared(net, x), np.logical_and if kind == "LOGICAL_AND" else np.logical_or
        return net.operator(kind, [flags, other], combine(net.real[flags], net.real[other]), dtype="bool")
    return flags


def reduced_mask(net, x):
    flags, (kind, reduce) = mask(net, x), net.choice(("REDUCE_ALL", np.all), ("REDUCE_ANY", np.any))
    axis = int(
        np.argmin([size if size > 1 else np.inf for size in flags.shape])
    )  # a long one gives a constant
    real = reduce(net.real[flags], axis=axis, keepdims=True)
    return net.operator(
        kind, [flags, net.parameter([axis])], real, schema.ReducerOptionsT(True), dtype="bool"
    )


def select(net, x):
    need(len(x.shape) <= 4)
    flags, other = net.choice(mask, mask, reduced_mask)(net, x), net.alike(x, x.shape)
    need(len(flags.shape) == len(x.shape))
    kind = net.choice("SELECT", "SELECT_V2") if flags.shape == x.shape else "SELECT_V2"
    real = np.where(net.real[flags], net.real[x], net.real[other])
    return net.operator(kind, [flags, x, other], real, quantization=x.quantization)


def arg_max(net, x):
    x = x if net.dtype in EIGHT_BIT else net.retyped(x, "int8")
    axis, dtype = net.choice(len(x.shape) - 1, net.axis(x)), net.choice("int32", "int32", "int64")
    options = schema.ArgMaxOptionsT(getattr(schema.TensorType, dtype.upper()))
    real = np.asarray(net.real[x].argmax(axis))
    return net.operator("ARG_MAX", [x, net.parameter(net.spelled(axis, x))], real, options, dtype=dtype)


def words(net, x):
    """Arithmetic on plain 32-bit integers."""
    y = net.operator("CAST", [x], net.real[x], dtype="int32")
    kind, options = net.choice(
        ("ADD", schema.AddOptionsT()), ("MUL", schema.MulOptionsT()), ("DIV", schema.DivOptionsT())
    )
    operand = net.parameter(net.random.choice([-9, -2, 3, 7, 1000], x.shape[-1]))
    return net.operator(kind, [y, operand], net.real[y], options, dtype="int32")


def floats(net, x):
    return net.dequantize(x)


STEPS = (select, select)
ENDINGS = (mask, reduced_mask, arg_max, arg_max, words, floats)
