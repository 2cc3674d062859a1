"""The kernels that stand in where LiteRT has none, is wrong, or would abort the process."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from examples.builder import ModelBuilder
from workers.pipeline.execute import convolution
from workers.pipeline.execute.cpu import CpuKernels
from workers.pipeline.execute.recurrent import LSTM
from workers.pipeline.execute.reference import MicroReference, Reference
from workers.pipeline.execute.samples import TensorSpec, searching_sample
from workers.pipeline.graph.model import ABSENT, Operator, Quantization, Tensor, constant


def tensor(shape, scale, zero_point=0, dtype="int8", **fields):
    return Tensor("t", dtype, shape, Quantization((float(np.float32(scale)),), (zero_point,)), **fields)


def weights(rng, shape, scale, dtype="int8"):
    return constant("w", rng.integers(-127, 128, shape).astype(dtype), tensor((), scale).quantization)


def run(kind, operands, output, options=None):
    """`operands` are pairs of a tensor and its values."""
    operator = Operator(kind, [each for each, _ in operands], [output], options)
    sample = [np.array(values, each.dtype).reshape(each.shape) for each, values in operands]
    return CpuKernels(thorough=False).run(operator, sample)[0]


def lstm(rng, dtype, time_major):
    wide = 256 if dtype == "int16" else 1
    x, zero_point = tensor((3, 5, 6), 0.02 / wide, 0 if wide > 1 else 9, dtype), 0 if wide > 1 else -3
    batch = 5 if time_major else 3
    operands = [x, *(weights(rng, (4, depth), 0.01) for depth in [6] * 4 + [4] * 4), *[ABSENT] * 3]
    operands += [weights(rng, (4,), 0.0002 / wide, "int64" if wide > 1 else "int32") for _ in range(4)]
    hidden = tensor((batch, 4), 0.007 / wide, zero_point, dtype, is_variable=True)
    operands += [ABSENT, ABSENT, hidden, tensor((batch, 4), 2**-11, 0, "int16", is_variable=True)]
    options = schema.UnidirectionalSequenceLSTMOptionsT(
        schema.ActivationFunctionType.TANH, 1.5, 0, time_major
    )
    return Operator(
        LSTM, operands + [ABSENT] * 4, [tensor((3, 5, 4), 0.007 / wide, zero_point, dtype)], options
    )


def svdf(rng):
    operands = [tensor((2, 10), 0.05, -7), weights(rng, (6, 10), 0.01), weights(rng, (6, 4), 0.01)]
    operands += [weights(rng, (3,), 0.008, "int32"), tensor((2, 24), 0.8, 11, is_variable=True)]
    options = schema.SVDFOptionsT(2, schema.ActivationFunctionType.RELU)
    return Operator("SVDF", operands, [tensor((2, 3), 0.4, -20)], options)


@pytest.mark.parametrize(
    "make",
    [
        svdf,
        lambda rng: lstm(rng, "int8", time_major=False),
        lambda rng: lstm(rng, "int8", time_major=True),
        lambda rng: lstm(rng, "int16", time_major=False),
    ],
)
def test_recurrent_kernels_equal_tflite_micro(make):
    pytest.importorskip("tflite_micro")
    operator = make(np.random.default_rng(0))
    ours, theirs = CpuKernels(thorough=False), MicroReference(operator)
    for number in range(16):
        sample = searching_sample([TensorSpec.of(operator.inputs[0])], number)
        np.testing.assert_array_equal(ours.run(operator, sample), theirs.invoke(sample))


def test_a_long_flat_row_of_a_softmax_is_zero_and_leaves_the_others_alone():
    rows = np.zeros((2, 600))
    rows[1, 7] = 127
    output = tensor((2, 600), 2**-8, -128)
    result = run("SOFTMAX", [(tensor((2, 600), 0.2), rows)], output, schema.SoftmaxOptionsT(1.0))
    np.testing.assert_array_equal(result, np.where(rows, 127, -128))


def test_scales_that_litert_aborts_on_give_the_true_result():
    a, b = (tensor((3,), 2), [1, 2, -3]), (tensor((3,), 4), [1, 1, -2])
    assert run("LESS", [a, b], Tensor("t", "bool", (3,))).tolist() == [True, False, False]
    assert run("SUB", [a, b], tensor((3,), 1e-9), schema.SubOptionsT()).tolist() == [-128, 0, 127]
    assert run("SQUARED_DIFFERENCE", [a, b], tensor((3,), 1e-9)).tolist() == [127, 0, 127]


def test_negation_respects_zero_points_and_saturates():
    assert run("NEG", [(tensor((2,), 1, 5), [5, 15])], tensor((2,), 1, -6)).tolist() == [-6, -16]
    assert run("NEG", [(tensor((2,), 1), [-128, 3])], tensor((2,), 1)).tolist() == [127, -3]


def test_values_outside_a_functions_domain_do_not_stop_the_check():
    assert run("RSQRT", [(tensor((2,), 1), [-9, 4])], tensor((2,), 0.01)).tolist() == [127, 50]
    operands = [(tensor((2,), 1), [8, 8]), (tensor((2,), 1), [0, 2])]
    assert run("DIV", operands, tensor((2,), 1), schema.DivOptionsT()).tolist() == [8, 4]


@pytest.mark.parametrize("seed", range(120))
def test_fast_convolutions_equal_litert(seed, monkeypatch):
    monkeypatch.setattr(convolution, "FEWEST_PRODUCTS", 0)
    rng, net = np.random.default_rng(seed), ModelBuilder(seed=seed, dtype=("int8", "uint8")[seed % 2])
    kernel, stride, dilation = (tuple(rng.integers(1, end, 2).tolist()) for end in (5, 4, 3))
    depth = 1500 if seed % 20 < 2 else int(rng.integers(2, 20))  # the sums of so many need float64
    x = net.input((int(rng.integers(1, 3)), *rng.integers(7, 14, 2).tolist(), depth))
    options = {
        "padding": rng.choice(["SAME", "VALID"]),
        "activation": rng.choice(["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]),
        "dilation": dilation,
    }
    y = (
        net.conv(x, 5, kernel, stride, **options)
        if seed % 4 < 2
        else net.depthwise(x, kernel, stride, **options)
    )
    y.quantization = tensor((), 0.031, 20).quantization  # wider than the activation's range
    [operator] = net.model(y).main.operators
    ours, theirs = convolution.Convolution(operator), Reference(operator)
    for number in (0, 2, 11):
        sample = searching_sample([TensorSpec.of(x)], number)
        np.testing.assert_array_equal(ours.invoke(sample), theirs.invoke(sample))
