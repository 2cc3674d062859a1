"""Seeded models of each kind that stock Vela gets wrong or fails on, and the rule for that kind."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support.rewrites import Sketch


def sum_over_axes(seed):
    net = Sketch(seed)
    x = net.source(net.choice(net.image(), net.shape(3), net.shape(5)))
    axes = net.choice([1, 2], [-1, 1], [0, 2], [0, 1, 2])
    return net, net.sum(x, axes, keep_dims=len(x.shape) == 3 or net.choice(False, True))


def long_padding(seed):
    net, order = Sketch(seed), (1, -1)[seed % 2]
    x = net.source((1, *(net.number(1, 2), 300)[::order], 2))
    kernel, dilation = net.choice(((1, 3), (1, net.number(128, 140))), ((1, net.number(257, 290)), (1, 1)))
    if net.choice(False, True):
        return net, net.depthwise(x, kernel[::order], dilation=dilation[::order])
    return net, net.conv(x, 3, kernel[::order], dilation=dilation[::order])


def mirror_pad(seed):
    net = Sketch(seed)
    x = net.source(net.shape(net.number(1, 4)))
    amounts = [(net.number(0, size - 1), net.number(1, size - 1)) for size in x.shape]
    return net, net.mirror_pad(x, amounts, net.choice("REFLECT", "SYMMETRIC"))


def depth_multiplier(seed):
    net = Sketch(seed, ("uint8",))
    x = net.source(net.image())
    return net, net.depthwise(x, 3, net.number(1, 2), activation="RELU_N1_TO_1", multiplier=net.number(2, 4))


def wide_dense(seed):
    net = Sketch(seed)
    x = net.source((net.number(1, 2), net.choice(65_537, 66_000)))  # the first is a prime
    return net, net.fully_connected(x, 2, activation=net.choice("NONE", "RELU6"))


def batched_resize(seed):
    net = Sketch(seed, ("int8", "uint8"))
    _, height, width, depth = net.image()
    x = net.source((net.number(2, 4), height, width, depth))
    if net.choice(False, True):
        return net, net.resize(x, (2 * height, 2 * width), bilinear=True, half_pixel_centers=True)
    return net, net.resize(x, (2 * height - 1, 2 * width - 1), bilinear=True, align_corners=True)


def five_axes(seed):
    net = Sketch(seed, ("int8",))
    x = net.source(net.shape(5))
    if net.choice(False, True):
        return net, net.add(x, net.source((x.shape[2], 1, 1)))
    y = net.source((*x.shape[:3], x.shape[4], 3))
    return net, net.operator("BATCH_MATMUL", [x, y], net.real[x] @ net.real[y], schema.BatchMatMulOptionsT())


def unsigned(seed):
    net = Sketch(seed, ("uint8",))
    x = net.source(net.image())
    return net, net.prelu(x, net.constant((1, 1, x.shape[3])))


def extreme(seed):
    net = Sketch(seed)
    x, axes = net.source(net.image()), net.choice((1, 2), (1, 3), (0, 3), (1, 2, 3))
    kind, real = net.choice("REDUCE_MIN", "REDUCE_MAX"), net.real[x].min(axis=axes)
    return net, net.moved(kind, [x, net.parameter(axes)], real, schema.ReducerOptionsT())


def empty_part(seed):
    net = Sketch(seed)
    x = net.source(net.image())
    empty = net.tensor("empty", np.zeros((*x.shape[:3], 0)), x.dtype, x.quantization)
    return net, net.concat(net.choice([x, empty], [empty, x, x]))


def scatter(seed):
    net = Sketch(seed, ("int8", "uint8"))
    x = net.source(net.shape(net.number(2, 3)))
    shape = (x.shape[0] + 2, *x.shape[1:])
    indices = net.parameter(net.random.permutation(shape[0])[: x.shape[0], None])
    operands = [indices, x, net.parameter(shape)]
    return net, net.operator("SCATTER_ND", operands, np.zeros(shape), quantization=x.quantization)


def space_batch(seed):
    net = Sketch(seed)
    blocks = [net.number(2, 3) for _ in range(net.number(1, 2))]
    margins = np.array([(net.number(0, 2), net.number(0, 1)) for _ in blocks])
    counts, depth = np.array(net.shape(len(blocks))), net.number(1, 20)
    space = (2, *(counts * blocks - margins.sum(axis=1)).tolist(), depth)
    batch = (2 * int(np.prod(blocks)), *counts.tolist(), depth)
    kind, before, after = net.choice(("SPACE_TO_BATCH_ND", space, batch), ("BATCH_TO_SPACE_ND", batch, space))
    return net, net.blank(kind, [net.source(before), net.parameter(blocks), net.parameter(margins)], after)


FAULTS = {
    space_batch: "space-batch-as-slices",
    sum_over_axes: "sum-over-one-axis",
    long_padding: "padding-as-copy",
    mirror_pad: "mirror-pad-as-slices",
    depth_multiplier: "depth-multiplier-as-copies",
    wide_dense: "wide-dense-as-convolution",
    batched_resize: "resize-batch-as-depth",
    extreme: "extreme-by-halves",
    five_axes: "axes-merged",
    unsigned: "uint8-as-int8",
    empty_part: "concatenation-without-empties",
    scatter: "scatter-as-slices",
}
