"""Each rule from model to simulated output, over seeded shapes, axes, types, quantisation and NPUs."""

from random import Random

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.support.miscompiled import FAULTS
from tests.support.rewrites import U55, Sketch, assert_exact_on_npu, assert_matches_reference, rules_used
from workers.pipeline.graph.model import ABSENT, Quantization
from workers.pipeline.legalize.rule import DeclinedError, Piece
from workers.pipeline.legalize.rules import REPAIR_RULES, RULES

EIGHT_BIT = ("int8", "uint8")


def gather(seed):
    net = Sketch(seed)
    x = net.source(net.shape(net.number(1, 5)))
    axis = net.number(-len(x.shape), len(x.shape) - 1)
    index_shape = net.choice((5,), (2, 3)) if len(x.shape) == 1 else net.choice((), (1,), (5,))
    return net, net.gather(x, net.random.integers(0, x.shape[axis], index_shape), axis)


def gather_nd(seed):
    net = Sketch(seed)
    x = net.source(net.shape(3))
    indices = net.random.integers(0, 2, (4, net.number(1, 3)))
    return net, net.blank("GATHER_ND", [x, net.parameter(indices)], (4, *x.shape[indices.shape[1] :]))


def depth_to_space(seed):
    net = Sketch(seed, EIGHT_BIT)
    (_, height, width, depth), block, batch = net.image(), net.number(2, 4), net.choice(1, 1, 2)
    x = net.source((batch, height, width, depth * block * block))
    shape = (batch, height * block, width * block, depth)
    return net, net.blank("DEPTH_TO_SPACE", [x], shape, schema.DepthToSpaceOptionsT(block))


def space_to_depth(seed):
    net = Sketch(seed, EIGHT_BIT)
    (_, height, width, depth), block, batch = net.image(), net.number(2, 4), net.choice(1, 1, 2)
    x = net.source((batch, height * block, width * block, depth))
    shape = (batch, height, width, depth * block * block)
    return net, net.blank("SPACE_TO_DEPTH", [x], shape, schema.SpaceToDepthOptionsT(block))


def resize_whole(seed):
    net = Sketch(seed)
    x = net.source(net.image())
    factors = net.random.permutation([net.choice(3, 5, 6), net.number(1, 4)]).tolist()
    size = (x.shape[1] * factors[0], x.shape[2] * factors[1])
    return net, net.resize(x, size, half_pixel_centers=net.choice(False, True))


def resize_any(seed):
    net = Sketch(seed)
    x, mode = net.source(net.image()), net.number(0, 2)
    size = (net.choice(11, 13, 23), net.number(1, 20))
    return net, net.resize(x, size, align_corners=mode == 1, half_pixel_centers=mode == 2)


def mean(seed):
    net = Sketch(seed, ("int8", "int16"))
    axes = net.choice([3], [-1], [2, 3], [1, 3], [1, 2, 3])
    return net, net.mean(net.source(net.image()), axes, keep_dims=net.choice(False, True))


def negate(seed):
    net = Sketch(seed)
    x = net.source(net.image())
    mirrored = {"int8": -1, "uint8": 255, "int16": 0}[net.dtype] - x.quantization.zero_point
    return net, net.quantize(
        net.unary("NEG", net.dequantize(x)), Quantization(x.quantization.scales, (mirrored,))
    )


def table(seed):
    net = Sketch(seed, EIGHT_BIT)
    x = net.source(net.image())
    x = net.conv(x, 8, kernel=1) if net.choice(False, True) else x
    y = net.island(x, *net.choice(["ABS", "SQRT"], ["SIN"], ["COS", "SQUARE"], ["NEG", "EXP"]))
    return net, net.max_pool(y, stride=1) if net.choice(False, True) else y


def transpose_conv(seed):
    net = Sketch(seed)
    stride = net.choice((1, 2), (2, 1), (3, 3), (4, 4), (3, 1), (2, 3))
    kernel = (net.number(1, 5), net.number(1, 5))
    padding = net.choice("SAME", "VALID") if min(np.subtract(kernel, stride)) >= 0 else "SAME"
    y = net.transpose_conv(net.source(net.image()), net.number(1, 6), kernel, stride, padding=padding)
    if net.choice(False, True):
        net.model(y).main.operators[-1].inputs[3:] = net.choice([], [ABSENT])
    return net, y


def arg_max(seed):
    net = Sketch(seed, EIGHT_BIT)
    x = net.source(net.choice(net.image(), net.shape(3), net.shape(2)))
    axis = net.number(int(len(x.shape) == 4), len(x.shape) - 2)
    dtype = net.choice("int32", "int64")
    options = schema.ArgMaxOptionsT(getattr(schema.TensorType, dtype.upper()))
    return net, net.operator(
        "ARG_MAX", [x, net.parameter(axis)], net.real[x].argmax(axis), options, dtype=dtype
    )


def broadcast(seed):
    net = Sketch(seed)
    shape = net.shape(net.number(2, 4))
    x = net.source([net.choice(1, size) for size in shape[net.number(0, 1) : -1]] + [1])
    y = net.blank("BROADCAST_TO", [x, net.parameter(shape)], shape)
    net.model(y).main.operators[-1].version = 2  # the first that exists
    return net, y


def strided_slice(seed):
    net = Sketch(seed)
    x = net.source(net.shape(net.number(3, 4)))
    step = net.choice(-1, -2, 2)
    options = schema.StridedSliceOptionsT(beginMask=4, endMask=4, ellipsisMask=2, shrinkAxisMask=0)
    operands = [net.parameter(each) for each in ([1, 0, 0], [3, 0, 0], [1, 1, step])]
    return net, net.moved("STRIDED_SLICE", [x, *operands], net.real[x][1:3, ..., ::step], options)


def transpose_uint8(seed):
    net = Sketch(seed, ("uint8",))
    return net, net.transpose(net.source(net.image()), net.choice((0, 2, 1, 3), (0, 3, 1, 2), (0, 1, 3, 2)))


def long_stride(seed):
    net = Sketch(seed, EIGHT_BIT)
    net.target = "ethos-u85-128"
    x = net.source((1, net.number(10, 12), net.number(16, 19), net.choice(40, 48, 72)))
    return net, net.depthwise(x, (8, net.number(9, 10)), (1, net.number(4, 5)), padding="SAME")


def arg_min(seed):
    net = Sketch(seed, EIGHT_BIT)
    x = net.source(net.choice(net.image(), (2, 300)))
    axis, options = net.number(1, len(x.shape) - 1), schema.ArgMinOptionsT(schema.TensorType.INT32)
    return net, net.operator(
        "ARG_MIN", [x, net.parameter(axis)], net.real[x].argmin(axis), options, dtype="int32"
    )


def long_arg_max(seed):
    net = Sketch(seed, EIGHT_BIT)
    x = net.source((net.number(1, 3), net.choice(128, 131, 1000, 1001, 16129)))
    options = schema.ArgMaxOptionsT(schema.TensorType.INT32)
    return net, net.operator("ARG_MAX", [x, net.parameter(1)], net.real[x].argmax(1), options, dtype="int32")


def reverse(seed):
    net = Sketch(seed)
    x = net.source(net.shape(net.number(1, 4)))
    return net, net.blank("REVERSE_V2", [x, net.parameter([net.number(0, len(x.shape) - 1)])], x.shape)


def select(seed):
    net = Sketch(seed)
    x = net.source(net.image())
    other = net.input(x.shape, x.quantization)
    flags = net.parameter(net.random.random(x.shape[net.number(0, 3) :]) < 0.5, "bool")
    if net.dtype != "int16" and net.choice(False, True):
        kind = net.choice("GREATER", "LESS_EQUAL", "EQUAL", "NOT_EQUAL", "LESS", "GREATER_EQUAL")
        flags = net.operator(kind, [x, net.input(x.shape, x.quantization)], net.real[x], dtype="bool")
    if net.target.startswith("ethos-u85"):
        net.target = U55
    return net, net.operator("SELECT_V2", [flags, x, other], net.real[x], quantization=x.quantization)


def patches(seed):
    net = Sketch(seed, ("int8",))
    stride = net.number(4, 6)
    x = net.source((1, net.number(30, 40), stride * net.number(6, 9), 3))
    kernel, padding = net.choice(stride, 7), net.choice("SAME", "VALID")
    return net, net.conv(x, 16, kernel, (net.choice(stride, 2), stride), padding=padding, activation="RELU")


def bilinear(seed):
    net = Sketch(seed)
    x, mode = net.source(net.image()), net.number(0, 2)
    size = (x.shape[1] * net.choice(3, 5), net.choice(x.shape[2] * 4, x.shape[2] // 2, net.number(1, 20)))
    if mode == 1 and net.choice(False, True):
        size = tuple((old - 1) * 16 + 1 for old in x.shape[1:3])
    return net, net.resize(x, size, bilinear=True, align_corners=mode == 1, half_pixel_centers=mode == 2)


def large_pool(seed):
    net = Sketch(seed)
    if net.choice(False, True):
        return net, net.average_pool(
            net.source((1, 11, 14, 5)), (net.number(2, 12), 9), net.number(1, 3), padding="SAME"
        )
    x = net.source((1, 300, net.number(1, 3), 4))
    return net, net.choice(net.max_pool, net.average_pool)(x, (net.number(257, 300), 1), (3, 1))


def long_mean(seed):
    net = Sketch(seed)
    return net, net.mean(net.source((1, net.choice(4099, 5000, 16000), net.number(1, 5))), [1])


def divide(seed):
    net = Sketch(seed, EIGHT_BIT)
    net.target, x = U55, net.source(net.image())
    divisor = net.constant(x.shape[net.number(2, 3) :], 0.5, 2)
    return net, net.operator("DIV", [x, divisor], net.real[x] / net.real[divisor], schema.DivOptionsT())


def island(seed):
    net = Sketch(seed, EIGHT_BIT)
    shape = net.image()
    a, b = (net.dequantize(net.source(shape)) for _ in range(2))
    y = net.choice(
        lambda: net.moved("ADD", [a, b], net.real[a] + net.real[b], schema.AddOptionsT()),
        lambda: net.moved("MUL", [a, b], net.real[a] * net.real[b], schema.MulOptionsT()),
        lambda: net.concat([a, b]),
    )()
    total = net.real[y].sum(axis=(1, 2))
    return net, net.quantize(
        net.choice(
            lambda: net.transpose(y, (0, 3, 1, 2)),
            lambda: net.moved("SUM", [y, net.parameter([1, 2])], total, schema.ReducerOptionsT()),
        )()
    )


def wide_table(seed):
    net = Sketch(seed, ("int16",))
    x = net.source(net.image())
    if net.choice(False, True):
        return net, net.quantize(net.unary("ELU", net.dequantize(x)), x.quantization)
    y = net.unary("GELU", x)
    net.model(y).main.operators[-1].options = schema.GeluOptionsT(net.choice(False, True))
    return net, y


WITHIN_A_STEP = {
    bilinear: "bilinear-as-sums",
    large_pool: "pool-by-axes",
    long_mean: "long-mean-folded",
    divide: "divide-as-multiply",
    island: "float-as-integers",
    wide_table: "function-as-table",
}
CASES = {
    arg_min: "arg-min-as-arg-max",
    long_arg_max: "arg-max-in-two-steps",
    reverse: "reverse-as-slices",
    select: "select-as-extremes",
    patches: "long-stride-as-depth",
    transpose_uint8: "transpose-as-int8",
    long_stride: "long-stride-as-subsampling",
    gather: "gather-as-slices",
    gather_nd: "gather-as-slices",
    depth_to_space: "depth-space-as-slices",
    space_to_depth: "depth-space-as-slices",
    resize_whole: "resize-as-copies",
    resize_any: "resize-as-copies",
    mean: "mean-over-width",
    negate: "negate-as-multiply",
    table: "function-as-table",
    transpose_conv: "transpose-conv-by-phases",
    arg_max: "arg-max-over-depth",
    broadcast: "broadcast-as-copies",
    strided_slice: "strided-slice-as-slices",
}


@pytest.mark.parametrize("seed", range(18))
@pytest.mark.parametrize("case", CASES)
def test_rule_is_exact(case, seed):
    net, output = case(seed)
    result = assert_exact_on_npu(net.build(output), net.target)
    assert rules_used(result) <= {CASES[case]}
    assert rules_used(result) or net.target != U55  # Ethos-U85 runs some of these as they are


@pytest.mark.parametrize("seed", range(9))
@pytest.mark.parametrize("case", WITHIN_A_STEP)
def test_rule_is_within_a_step_and_says_so_unless_it_is_exact(case, seed):
    net, output = case(seed)
    model = net.build(output)
    result = assert_exact_on_npu(model, net.target, tolerance=1)
    assert rules_used(result) == {WITHIN_A_STEP[case]}
    if "one quantisation step" not in (result.facts.placements[-1].reason or ""):
        assert_matches_reference(model, result)


def test_every_rule_has_a_case():
    assert {rule.name for rule in RULES if rule not in REPAIR_RULES} == set((CASES | WITHIN_A_STEP).values())


def _damage(operator, random):
    """One change that a corrupt or hand-made file could have."""
    tensor = random.choice([each for each in operator.inputs + operator.outputs if each is not ABSENT])
    match random.randrange(7):
        case 0:
            operator.inputs = random.choice(
                (operator.inputs[:-1], operator.inputs * 2, operator.inputs[::-1])
            )
        case 1:
            operator.options = random.choice((None, schema.AddOptionsT()))
        case 2 if operator.options and vars(operator.options):
            setattr(operator.options, random.choice([*vars(operator.options)]), random.choice((0, -1, 7)))
        case 3:
            tensor.quantization = None
        case 4 if tensor.dtype == "int32" and tensor.is_constant:
            tensor.data = random.choice(
                (None, np.full(tensor.shape, random.choice((0, -9, 99)), "int32").tobytes())
            )
        case 5:
            tensor.dtype = random.choice(("bool", "string", "int4"))
        case _:
            tensor.shape = random.choice(((), (0,), tensor.shape[1:], (*tensor.shape, 1), tensor.shape[::-1]))


@pytest.mark.parametrize("case", [*CASES, *WITHIN_A_STEP, *FAULTS])
def test_a_rule_declines_malformed_operands_with_a_reason(case):
    random, reasons = Random(0), set()
    for seed in range(60):
        net, output = case(seed % 9)
        operators = net.model(output).main.operators
        _damage(operators[-1], random)
        for rule in (each for each in RULES if each.name != "function-as-table"):  # that one runs the kernels
            try:
                list(rule.rewrites(Piece(operators if case in (negate, island, select) else operators[-1:])))
            except DeclinedError as error:
                reasons.add(str(error))
    assert reasons or case in (table, wide_table)
