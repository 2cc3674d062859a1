"""The self-test's expected values, against TensorFlow Lite Micro's own kernels."""

import numpy as np
import pytest

from examples.builder import ModelBuilder
from farm.spec.errors import ModelError
from tests.support.operator_models import OPERATORS, operator_model
from tests.support.zoo import ZOO, needs_zoo
from workers.pipeline.execute.reference import Reference
from workers.pipeline.execute.samples import TensorSpec, random_sample
from workers.pipeline.export.self_test import SAME_ON_INTEGERS, make_self_test
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.graph.model import ABSENT, Quantization


def on_micro(source, sample):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    interpreter = runtime.Interpreter.from_bytes(source, arena_size=1 << 21)
    for index, values in enumerate(sample):
        interpreter.set_input(values, index)
    interpreter.invoke()
    return [interpreter.get_output(index) for index in range(len(read_model(source).main.outputs))]


def dense_layers(seed, dtype):
    net = ModelBuilder(seed, dtype)
    x = net.input((16, 24))
    for layer, activation in enumerate(("NONE", "RELU", "RELU6", "NONE")):
        x = net.fully_connected(x, 40, activation=activation)
        operator = net.model(x).main.operators[-1]
        weights, bias = operator.inputs[1:]
        if (seed + layer) % 2:
            spread = np.linspace(0.8, 1.2, 40)
            for tensor in (weights, bias):
                scales = np.float32(tensor.quantization.scale * spread)
                tensor.quantization = Quantization(tuple(scales.tolist()), (0,) * 40)
        if (seed + layer) % 3 == 0:
            operator.inputs[2] = ABSENT
    return net.build(x)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_fully_connected_on_the_cpu_is_expected_exactly_as_the_runtime_rounds_it(dtype):
    unlike_litert = 0
    for seed in range(6):
        source = dense_layers(seed, dtype)
        test = make_self_test(read_image(source))
        assert test.tolerances == [0]
        np.testing.assert_array_equal(test.outputs, on_micro(source, test.inputs))
        unlike_litert += not np.array_equal(test.outputs, Reference(source).invoke(test.inputs))
    assert unlike_litert


@pytest.mark.parametrize(
    ("dtype", "cannot_compare"),
    [("int8", set()), ("int16", {"PRELU", "RESIZE_BILINEAR", "SQUARED_DIFFERENCE"})],
)
def test_the_kernels_that_get_no_tolerance_equal_the_runtimes(dtype, cannot_compare):
    compared, expected = set(), SAME_ON_INTEGERS - cannot_compare
    for name in OPERATORS:
        source = operator_model(name, dtype)
        graph = read_model(source).main
        kinds = {operator.kind for operator in graph.operators}
        if kinds <= expected:
            sample = random_sample([*map(TensorSpec.of, graph.inputs)], 0)
            try:
                np.testing.assert_equal(on_micro(source, sample), Reference(source).invoke(sample), name)
            except (ModelError, RuntimeError):  # one of the two has no kernel for these options
                continue
            compared |= kinds
    assert compared == expected


@needs_zoo
@pytest.mark.parametrize("name", ["mlonmcu_rnnoise", "tflm_keyword_svdf", "tflm_mnist_lstm"])
def test_a_recurrent_model_on_the_cpu_is_expected_exactly(name):
    source = (ZOO / f"{name}.tflite").read_bytes()
    test = make_self_test(read_image(source))
    assert not any(test.tolerances)
    np.testing.assert_equal(test.outputs, on_micro(source, test.inputs))


def test_only_outputs_after_a_doubtful_kernel_get_a_tolerance():
    net = ModelBuilder()
    x = net.conv(net.input((1, 8, 8, 4)), 8)
    source = net.build(x, net.conv(net.mean(x, axes=(1,)), 8, 1))
    test = make_self_test(read_image(source))
    assert test.tolerances[0] == 0 < test.tolerances[1] < np.ptp(test.outputs[1].astype(int)) / 4
    for expected, actual, tolerance in zip(
        test.outputs, on_micro(source, test.inputs), test.tolerances, strict=True
    ):
        assert np.abs(expected.astype(int) - actual).max() <= tolerance


def test_conversions_at_the_edges_get_no_tolerance():
    net = ModelBuilder()
    source = net.build(net.dequantize(net.conv(net.quantize(net.float_input((1, 8, 8, 4))), 8)))
    test = make_self_test(read_image(source))
    assert test.tolerances == [0]
    np.testing.assert_array_equal(test.outputs, on_micro(source, test.inputs))


def test_a_self_test_that_could_not_fail_is_refused():
    net = ModelBuilder()
    x = net.mean(net.input((1, 8, 8, 4)), axes=(1,))
    x.quantization = Quantization((x.quantization.scale * 100,), (0,))  # a few steps hold every result
    with pytest.raises(ModelError, match="as much as a fault would"):
        make_self_test(read_image(net.build(x)))


def test_a_16_bit_comparison_on_the_cpu_has_no_self_test():
    with pytest.raises(ModelError, match="16-bit GREATER"):
        make_self_test(read_image(operator_model("select", "int16")))
