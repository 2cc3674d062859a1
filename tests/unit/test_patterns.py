"""Patterns that must run on the NPU, whether Vela takes them as they are or a rule steps in."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.support.rewrites import Sketch, assert_exact_on_npu
from workers.pipeline.graph.model import Operator


def pack(net):
    shape, quantization = net.shape(net.number(1, 3)), net.quantization()
    parts, axis = [net.input(shape, quantization) for _ in range(3)], net.number(0, len(shape))
    return [
        net.moved("PACK", parts, np.stack([net.real[x] for x in parts], axis), schema.PackOptionsT(3, axis))
    ]


def unpack(net):
    x = net.source(net.shape(net.number(2, 4)))
    axis = net.number(0, len(x.shape) - 1)
    parts = [net.tensor("part", real, x.dtype, x.quantization) for real in np.moveaxis(net.real[x], axis, 0)]
    net.append(Operator("UNPACK", [x], parts, schema.UnpackOptionsT(len(parts), axis)))
    return parts


def split(net):
    return net.split(net.source((1, 4, 6, 10)), 2, axis=net.number(1, 3))


def split_and_concatenate(net):
    return [net.concat(split(net)[::-1], axis=net.number(0, 3))]


def expand_dims(net):
    x, axis = net.source(net.shape(3)), net.number(-1, 3)
    return [net.moved("EXPAND_DIMS", [x, net.parameter(axis)], np.expand_dims(net.real[x], axis))]


def squeeze(net):
    x = net.source((1, net.number(2, 9), 1, net.number(2, 9)))
    return [net.moved("SQUEEZE", [x], net.real[x].squeeze(), schema.SqueezeOptionsT([0, 2]))]


def reshape(net):
    x = net.source(net.image())
    return [net.reshape(x, net.choice((1, x.size), x.shape[::-1], x.shape))]


def strided_slice(net):
    x = net.source(net.image())
    steps = [1] + [net.choice(1, 1, 2, 3) for _ in range(3)]
    return [net.slice(x, [0] + [net.number(0, 1) for _ in range(3)], x.shape, steps)]


def unary(net):
    kinds = ("RELU", "RELU6") if net.dtype == "uint8" else ("ABS", "RELU", "RELU6", "TANH", "LOGISTIC")
    return [net.unary(net.choice(*kinds), net.source(net.image()))]


@pytest.mark.parametrize("seed", range(9))
@pytest.mark.parametrize(
    "pattern",
    [pack, unpack, split, split_and_concatenate, expand_dims, squeeze, reshape, strided_slice, unary],
)
def test_pattern_as_the_whole_graph(pattern, seed):
    net = Sketch(seed)
    assert_exact_on_npu(net.build(*pattern(net)), net.target, tolerance=int(pattern is unary))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("bilinear", [False, True])
@pytest.mark.parametrize(("factor", "align_corners"), [(1, False), (2, False), (2, True)])
def test_resize(factor, align_corners, bilinear, seed):
    net = Sketch(seed, ("int8", "uint8"))
    x = net.source(net.image())
    size = tuple(each * factor - align_corners for each in x.shape[1:3])
    y = net.resize(x, size, bilinear=bilinear, align_corners=align_corners)
    assert_exact_on_npu(
        net.build(y), net.target, tolerance=int(bilinear)
    )  # Vela rounds its averages its own way
