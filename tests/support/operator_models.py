"""Small models, each of which reaches one feature of the hardware."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from examples.builder import ModelBuilder
from workers.pipeline.graph.model import Quantization

IMAGE = (1, 13, 11, 19)  # no size is a multiple of a block, a brick or a micro-block


def _pair(net, shape=IMAGE):
    """Two inputs with different scales."""
    return net.input(IMAGE), net.input(shape, net.fit(np.array([-0.3, 1.7])))


def _extreme(net, kind, function):
    a, b = net.input(IMAGE), net.input(IMAGE)
    return net.moved(kind, [a, b], function(net.real[a], net.real[b]))


def _reduced(net, kind, function):
    x = net.input(IMAGE)
    real = function(net.real[x], axis=2, keepdims=True)
    return net.moved(kind, [x, net.parameter([2])], real, schema.ReducerOptionsT(True))


def _argmax(net):
    x = net.input(IMAGE)
    options = schema.ArgMaxOptionsT(schema.TensorType.INT32)
    return net.operator("ARG_MAX", [x, net.parameter(3)], net.real[x].argmax(3), options, dtype="int32")


def _matmul(net):
    a, b = net.input((2, 9, 21)), net.input((2, 21, 18))
    return net.operator("BATCH_MATMUL", [a, b], net.real[a] @ net.real[b], schema.BatchMatMulOptionsT())


def _gather(net, dtype):
    x, indices = net.input((12, 20)), np.array([3, 11, 0, 3, 7])
    return net.moved(
        "GATHER", [x, net.parameter(indices, dtype)], net.real[x][indices], schema.GatherOptionsT()
    )


def _reverse(net, axis):
    x = net.input(IMAGE)
    return net.moved("REVERSE_V2", [x, net.parameter([axis])], np.flip(net.real[x], axis))


def _mirror_pad(net):
    x, amounts = net.input(IMAGE), [(0, 0), (2, 1), (1, 2), (0, 0)]
    real = np.pad(net.real[x], amounts, "reflect")
    return net.moved("MIRROR_PAD", [x, net.parameter(amounts)], real, schema.MirrorPadOptionsT())


def _tile(net):
    x = net.input((1, 3, 5, 16))
    return net.moved("TILE", [x, net.parameter([1, 2, 3, 2])], np.tile(net.real[x], (1, 2, 3, 2)))


def _compared(net, kind, function):
    a, b = _pair(net)
    return net.operator(kind, [a, b], function(net.real[a], net.real[b]), dtype="bool")


def _selected(net):
    a, b = net.input(IMAGE), net.input(IMAGE)
    mask = net.operator("GREATER", [a, b], net.real[a] > net.real[b], dtype="bool")
    real = np.minimum(net.real[a], net.real[b])
    return net.operator("SELECT_V2", [mask, b, a], real, quantization=a.quantization)


def _prelu(net):
    x, alpha = net.input(IMAGE), net.constant((1, 1, IMAGE[3]))
    return net.operator("PRELU", [x, alpha], np.where(net.real[x] > 0, 1, net.real[alpha]) * net.real[x])


def _squared_difference(net):
    a, b = _pair(net)
    return net.operator("SQUARED_DIFFERENCE", [a, b], (net.real[a] - net.real[b]) ** 2)


def _leaky_relu_same_scale(net):
    x = net.input(IMAGE)
    return net.moved("LEAKY_RELU", [x], net.real[x], schema.LeakyReluOptionsT(0.25))


def _words(net):
    x = net.input(IMAGE)
    return net.operator("CAST", [x], net.real[x], dtype="int32")


def _on_words(net, kind, options):
    """An operator on plain 32-bit integers."""
    x = _words(net)
    operand = net.parameter(net.random.choice([-50001, -9, 2, 7, 1000], IMAGE[3]))
    return net.operator(kind, [x, operand], net.real[x], options, dtype="int32")


def _negated(net):
    mask = _compared(net, "LESS", np.less)
    return net.operator("LOGICAL_NOT", [mask], net.real[mask], dtype="bool")


def _dynamic_weights(net):
    output = net.conv(net.input((1, 6, 7, 20)), 9, 3)
    graph = net.model(output).main
    weights = graph.operators[-1].inputs[1]
    weights.data = None
    weights.quantization = Quantization(weights.quantization.scales[:1], weights.quantization.zero_points[:1])
    bias = graph.operators[-1].inputs[2]
    bias.quantization = Quantization(bias.quantization.scales[:1], (0,))
    graph.inputs.append(weights)
    return output


def _chain(net):
    x = net.input(IMAGE)
    return net.sub(net.add(net.conv(x, IMAGE[3]), x), net.constant((1, 1, 1, IMAGE[3])))


def _few_weights(net, values):
    """Weights from a small set, which U85 can store as a palette."""
    output = net.conv(net.input((1, 4, 4, 64)), 48, 1)
    weights = net.model(output).main.operators[-1].inputs[1]
    choices = np.array(values) + weights.quantization.zero_point
    weights.data = net.random.choice(choices, weights.shape).astype(weights.dtype).tobytes()
    return output


def _sparse(net, depth, kernel):
    output = net.conv(net.input((1, 12, 12, depth)), 40, kernel)
    weights = net.model(output).main.operators[-1].inputs[1]
    values = weights.values.copy()
    values[..., ::2] = weights.quantization.zero_point
    weights.data = values.tobytes()
    return output


OPERATORS = {
    "conv_depth_first": lambda net: net.conv(net.input((1, 7, 6, 150)), 70, 1),
    "conv_part_kernel": lambda net: net.conv(net.input(IMAGE), 21, 3, activation="RELU6"),
    "conv_one_channel": lambda net: net.conv(net.input(IMAGE), 1, 3),
    "conv_uneven_strides": lambda net: net.conv(net.input((1, 17, 15, 3)), 9, (5, 3), (3, 2)),
    "conv_sub_kernels": lambda net: net.conv(net.input(IMAGE), 12, (11, 9)),
    "conv_dilated": lambda net: net.conv(net.input(IMAGE), 10, (5, 3), dilation=(2, 1)),
    "conv_wide_stride": lambda net: net.conv(net.input((1, 17, 17, 8)), 16, 5, 4, padding="VALID"),
    "conv_three_values": lambda net: _few_weights(net, [-50, 3, 47]),
    "conv_nine_values": lambda net: _few_weights(net, range(-60, 61, 15)),
    "conv_sparse": lambda net: _sparse(net, 160, 1),
    "conv_sparse_part_kernel": lambda net: _sparse(net, 16, 3),
    "transpose_conv": lambda net: net.transpose_conv(net.input((1, 5, 6, 9)), 7),
    "depthwise": lambda net: net.depthwise(net.input(IMAGE), 3, 2),
    "depthwise_sub_kernels": lambda net: net.depthwise(net.input(IMAGE), (9, 5), dilation=(1, 2)),
    "fully_connected": lambda net: net.fully_connected(net.input((1, 300)), 100),
    "max_pool": lambda net: net.max_pool(net.input(IMAGE), 3, 2, padding="SAME"),
    "average_pool": lambda net: net.average_pool(net.input(IMAGE), (2, 3), 2),
    "average_pool_padded": lambda net: net.average_pool(net.input(IMAGE), (4, 3), 1, padding="SAME"),
    "average_pool_large": lambda net: net.average_pool(net.input(IMAGE), 10, 1),
    "mean": lambda net: net.mean(net.input(IMAGE)),
    "add": lambda net: net.add(*_pair(net)),
    "add_equal_scales": lambda net: net.add(net.input(IMAGE), net.input(IMAGE), activation="RELU"),
    "sub_broadcast": lambda net: net.sub(*_pair(net, (1, 13, 1, 1))),
    "sub_swapped": lambda net: net.sub(*reversed(_pair(net, (1, 1, 11, 19)))),
    "sub_from_scalar": lambda net: net.sub(net.constant((1, 1, 1, 1)), net.input(IMAGE)),
    "mul": lambda net: net.mul(*_pair(net)),
    "minimum": lambda net: _extreme(net, "MINIMUM", np.minimum),
    "maximum": lambda net: _extreme(net, "MAXIMUM", np.maximum),
    "squared_difference": _squared_difference,
    "prelu": _prelu,
    "leaky_relu": lambda net: net.leaky_relu(net.input(IMAGE)),
    "leaky_relu_same_scale": _leaky_relu_same_scale,
    "abs": lambda net: net.unary("ABS", net.input(IMAGE)),
    "tanh": lambda net: net.unary("TANH", net.input(IMAGE, net.fit(np.array([-7.0, 7.0])))),
    "sigmoid": lambda net: net.unary("LOGISTIC", net.input(IMAGE, net.fit(np.array([-13.0, 13.0])))),
    "exp": lambda net: net.unary("EXP", net.input(IMAGE)),
    "softmax": lambda net: net.softmax(net.input((7, 19), net.fit(np.array([-4.0, 4.0])))),
    "quantize": lambda net: net.quantize(net.input(IMAGE), net.fit(np.array([-0.7, 1.6]))),
    "chain": _chain,
    "concat": lambda net: net.concat([net.input(IMAGE), net.input((1, 13, 11, 5))]),
    "pad": lambda net: net.pad(net.input(IMAGE), [(0, 0), (1, 2), (3, 0), (2, 1)]),
    "mirror_pad": _mirror_pad,
    "tile": _tile,
    "argmax": _argmax,
    "sum": lambda net: net.operator(
        "SUM", [x := net.input(IMAGE), net.parameter([3])], net.real[x].sum(3), schema.ReducerOptionsT()
    ),
    "resize_nearest": lambda net: net.resize(net.input(IMAGE), (26, 22)),
    "resize_bilinear": lambda net: net.resize(net.input(IMAGE), (26, 22), bilinear=True),
    **{
        f"transpose_{''.join('nhwc'[axis] for axis in order)}": lambda net, order=order: net.transpose(
            net.input(IMAGE), order
        )
        for order in [(0, 2, 1, 3), (0, 1, 3, 2), (0, 2, 3, 1), (0, 3, 1, 2), (0, 3, 2, 1)]
    },
}

U85_OPERATORS = {
    "gather": lambda net: _gather(net, "int32"),
    "gather_long_indices": lambda net: _gather(net, "int64"),
    "reverse_rows": lambda net: _reverse(net, 1),
    "reverse_columns": lambda net: _reverse(net, 2),
    "reverse_channels": lambda net: _reverse(net, 3),
    "reduce_min": lambda net: _reduced(net, "REDUCE_MIN", np.min),
    "reduce_max": lambda net: _reduced(net, "REDUCE_MAX", np.max),
    "greater_equal": lambda net: _compared(net, "GREATER_EQUAL", np.greater_equal),
    "not_equal": lambda net: _compared(net, "NOT_EQUAL", np.not_equal),
    "select": _selected,
    "logical_not": _negated,
    "widen": _words,
    "add_words": lambda net: _on_words(net, "ADD", schema.AddOptionsT()),
    "mul_words": lambda net: _on_words(net, "MUL", schema.MulOptionsT()),
    "transpose_words": lambda net: net.transpose(_words(net), (0, 2, 1, 3)),
    "div_words": lambda net: _on_words(net, "DIV", schema.DivOptionsT()),
    "matmul": _matmul,
    "dynamic_weights": _dynamic_weights,
    "depthwise_wide_stride": lambda net: net.depthwise(net.input((1, 17, 17, 8)), 5, 4),
    "max_pool_wide_stride": lambda net: net.max_pool(net.input((1, 17, 17, 8)), 5, 4),
    "average_pool_wide_stride": lambda net: net.average_pool(net.input((1, 17, 17, 8)), 5, 4),
    "resize_nearest_odd": lambda net: net.resize(net.input(IMAGE), (39, 17), half_pixel_centers=True),
    "resize_bilinear_centred": lambda net: net.resize(
        net.input(IMAGE), (52, 22), bilinear=True, half_pixel_centers=True
    ),
}


def operator_model(name, dtype):
    net = ModelBuilder(seed=len(name), dtype=dtype)
    return net.build((OPERATORS | U85_OPERATORS)[name](net))
