import io
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from examples.builder import ModelBuilder
from examples.models import EXAMPLES, resnet
from farm.spec.errors import ModelError, UsageError
from farm.spec.options import BuildOptions, VelaOptions
from farm.spec.verdict import VerifyOptions
from farm.targets import builtin_target
from tests.support.builds import FAMILIES, SIZE, edited, example, lowering, stock
from tests.support.checks import verify
from tests.support.operator_models import operator_model
from tests.support.stateful_models import accumulators, counted_loop
from tests.support.stream_faults import Patcher
from tests.support.zoo import ZOO
from workers.pipeline.build import build
from workers.pipeline.execute.device import Device
from workers.pipeline.execute.reference import CannotRunError, Reference, run_model
from workers.pipeline.execute.samples import TensorSpec, seeded_samples
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.tflite.compiled import arena_offsets
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.graph.model import Operator, Tensor, constant


def zoo(name):
    if not ZOO.is_dir():
        pytest.skip("needs the model zoo")
    return (ZOO / f"{name}.tflite").read_bytes()


@pytest.fixture
def without_micro(monkeypatch):
    monkeypatch.setitem(sys.modules, "tflite_micro.python.tflite_micro", None)


@pytest.mark.parametrize("target", FAMILIES)
@pytest.mark.parametrize("name", EXAMPLES)
def test_stock_builds_pass_with_every_layer_compared(name, target):
    verdict = verify(stock(name, target, SIZE), example(name), VerifyOptions(target))
    assert verdict.passed, verdict
    assert verdict.samples > 5
    assert verdict.layers_compared == verdict.layers
    assert verdict.layer_error <= 1


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_other_types_pass(dtype):
    source = resnet(dtype=dtype)
    assert verify(stock(source, options=SIZE), source).passed


def test_separate_io_regions_pass():
    options = VelaOptions(cop_format="COP2", separate_io_regions=True)
    assert verify(stock("segmenter", options=options), example("segmenter")).passed


def test_rounding_that_adds_up_is_reported_and_accepted():
    verdict = verify(stock(zoo("mlperf_ad01")), zoo("mlperf_ad01"))
    assert verdict.passed
    assert verdict.layer_error == 1 < verdict.output_error


@pytest.mark.parametrize("target", FAMILIES)
@pytest.mark.parametrize("index", [0, 2, 5, 10])
def test_the_layer_with_a_wrong_bias_is_named(index, target):
    """Behind the pooling and the softmax, one wrong channel hardly shows."""
    model = read_model(example("resnet"))
    operator = model.main.operators[index]
    bias = operator.inputs[2].values.copy()
    bias[3] += 1000
    operator.inputs[2].data = bias.tobytes()
    verdict = verify(stock(write_model(model), target, SIZE), example("resnet"))
    assert verdict.failed
    assert (verdict.first_difference.index, verdict.first_difference.name) == (index, operator.name)
    assert verdict.first_difference.error >= 1
    assert f"operator {index}, CONV_2D" in verdict.reference.reason


def test_a_wholly_wrong_layer_is_found_behind_an_output_that_never_changes():
    def saturated(reverse):
        net = ModelBuilder()
        x = net.fully_connected(net.conv(net.conv(net.input((1, 8, 8, 8)), 8), 8), 1)
        model = net.model(net.unary("LOGISTIC", x))
        _, second, last = (each for each in model.main.operators if len(each.inputs) == 3)
        last.inputs[2].data = np.int32([1 << 28]).tobytes()
        second.inputs[1].data = second.inputs[1].data[:: -1 if reverse else 1]
        return write_model(model)

    assert verify(stock(saturated(False)), saturated(False)).passed
    verdict = verify(stock(saturated(True)), saturated(False))
    assert (verdict.output_error, verdict.first_difference.index, verdict.first_difference.error) == (
        0,
        1,
        None,
    )


def test_a_sample_that_makes_every_row_alike_passes():
    net = ModelBuilder()
    source = net.build(net.conv(net.conv(net.input((1, 400, 4, 3)), 16), 4, stride=2))
    samples = saved(np.stack([np.zeros((400, 4, 3)), np.random.default_rng(0).uniform(-1, 1, (400, 4, 3))]))
    verdict = verify(stock(source, options=SIZE), source, samples=samples)
    assert (verdict.passed, verdict.layers_compared) == (True, 2)


def test_a_true_miscompilation_by_vela_is_found():
    source = operator_model("transpose_nwhc", "uint8")
    assert verify(stock(source), source).first_difference.operator == "TRANSPOSE"


def test_a_corrupt_weight_stream_is_a_mismatch():
    patcher = Patcher(lowering("resnet"))
    kernel = patcher.kernels[1]
    reasons = [
        verify(patcher.with_flipped_bit(kernel, kernel.weights[0], byte, 2), example("resnet")).reference
        for byte in range(4)
    ]
    assert {each.result for each in reasons} == {"fail"}
    assert any("Kernel 1 is corrupt" in each.reason for each in reasons)


def test_tensors_that_overlap_in_the_arena_change_the_result():
    net = ModelBuilder()
    x = net.conv(net.input((1, 9, 9, 4)), 4)
    source = net.build(x, net.resize(x, (20, 20), bilinear=True, align_corners=True))

    def alias(model, offsets):
        offsets[model.main.outputs[1]] = offsets[model.main.outputs[0]]

    assert verify(stock(source), source).passed
    verdict = verify(edited(stock(source), alias), source)
    assert verdict.hazards.result == verdict.reference.result == "fail"


def test_an_operator_without_a_kernel_is_named_and_is_no_pass():
    model = read_model(example("segmenter"))
    resize = next(each for each in model.operators() if each.kind == "RESIZE_BILINEAR")
    resize.kind, resize.custom_code, resize.options, resize.custom_options = "CUSTOM", "Mine", None, b"x"
    source = write_model(model)
    verdict = verify(stock(source), source)
    assert not verdict.passed
    assert not verdict.failed
    assert "cannot run CUSTOM(Mine)" in verdict.reference.reason


def test_what_litert_gets_wrong_is_not_held_against_a_file():
    source = operator_model("prelu", "int16")
    assert verify(stock(source), source).passed


def test_a_file_of_another_model_fails():
    assert "not compiled from this model" in verify(stock("resnet"), example("mobilenet")).reference.reason
    assert verify(stock(resnet(seed=1)), example("resnet")).first_difference.index == 0


def test_files_that_are_not_what_they_should_be_are_refused():
    with pytest.raises(ModelError, match=r"not a \.tflite file"):
        verify(b"hello", example("resnet"))
    with pytest.raises(ModelError, match="already compiled"):
        verify(example("resnet"), stock("resnet"))


def test_integer_inputs_and_outputs_are_compared_with_a_float_source():
    net = ModelBuilder()
    source = net.build(net.dequantize(net.conv(net.quantize(net.float_input((1, 8, 8, 3))), 8)))
    for int_io in (False, True):
        verdict = verify(
            build(source, builtin_target(FAMILIES[0]), BuildOptions(int_io=int_io)).artifact, source
        )
        assert verdict.passed
        assert verdict.output_error == 0


@pytest.mark.parametrize("make", [accumulators, counted_loop])
def test_state_and_control_flow_run_as_in_litert(make):
    source = make()
    samples = seeded_samples([*map(TensorSpec.of, read_model(source).main.inputs)])
    file = build(source, builtin_target("ethos-u85-256"), BuildOptions()).artifact
    device = Device(read_image(file))
    assert device.image.kernels
    np.testing.assert_array_equal([device.invoke(sample) for sample in samples], run_model(source, samples))
    assert verify(file, source).passed


@pytest.mark.parametrize("target", ["ethos-u85-256", "corstone-320"])
@pytest.mark.parametrize("allocator", ["HillClimb", "LinearAlloc"])
def test_variables_start_where_they_are_read(target, allocator):
    source = accumulators((2, 16, 5))
    options = BuildOptions(vela=VelaOptions(optimise="Size", tensor_allocator=allocator), verify=True)
    facts = build(source, builtin_target(target), options).facts
    assert facts.checks.hazards.result == facts.checks.reference.result == "pass"
    assert allocator == "HillClimb" or any("first value" in note for note in facts.notes)


@pytest.mark.parametrize(("ignored", "last"), [((), "CUSTOM"), (("MEAN",), "RESHAPE")])
def test_state_on_the_npu_outlives_the_scratch_buffers_of_later_kernels(ignored, last):
    model = read_model(accumulators())
    [y], model.signatures = model.main.outputs, []
    model.main.outputs = [Tensor("mean", "int8", (1, 1, 4, 8), y.quantization)]
    inputs = [y, constant("axes", np.int32([1]))]
    model.main.operators.append(Operator("MEAN", inputs, model.main.outputs, schema.ReducerOptionsT(True)))
    options = BuildOptions(vela=VelaOptions(ignore_ops=ignored), verify=True)
    result = build(write_model(model), builtin_target("ethos-u85-256"), options)
    compiled = read_model(result.artifact)
    final, offsets = compiled.main.operators[-1], arena_offsets(compiled)
    assert (final.kind, result.facts.checks.reference.result) == (last, "pass")
    if ignored:
        assert final.inputs[0].name.endswith("sum0")
        assert offsets[final.inputs[0]] == offsets[final.outputs[0]]


def test_velas_plan_for_a_loop_is_found_wrong():
    verdict = verify(stock(counted_loop(), "ethos-u85-256"), counted_loop())
    assert "A subgraph of WHILE (number 0) overlaps 'last'" in verdict.hazards.reason
    assert verdict.reference.result == "fail"


@pytest.mark.parametrize("field", ["condSubgraphIndex", "bodySubgraphIndex"])
def test_a_call_to_a_missing_subgraph_is_refused(field):
    model = read_model(counted_loop())
    setattr(model.main.operators[0].options, field, 7)
    with pytest.raises(ModelError, match="not there"):
        build(write_model(model), builtin_target("ethos-u85-256"), BuildOptions())


def test_a_model_that_was_never_compiled_is_not_called_verified():
    with pytest.raises(ModelError, match="nothing for the NPU"):
        verify(example("autoencoder"), example("autoencoder"))


def saved(*arrays, **named):
    file = io.BytesIO()
    np.save(file, arrays[0]) if len(arrays) == 1 else np.savez(file, *arrays, **named)
    return [("mine.npy", file.getvalue())]


@pytest.mark.parametrize(
    ("array", "count"),
    [
        (np.ones((1, 256), np.int8), 1),
        (np.arange(-128, 128), 1),
        (np.ones((3, 1, 256), ">i2"), 3),
        (np.linspace(-1, 1, 512).reshape(2, 256), 2),
    ],
)
def test_the_users_samples_replace_the_seeded_ones(array, count):
    verdict = verify(stock("autoencoder"), example("autoencoder"), samples=saved(array))
    assert (verdict.passed, verdict.samples) == (True, count)


def test_samples_for_several_inputs_come_in_order_or_by_name():
    net = ModelBuilder()
    a, b = net.input((1, 4, 4, 8)), net.input((1, 1, 1, 8))
    source, values = net.build(net.add(a, b)), {each.name: np.ones(each.shape, np.int8) for each in (b, a)}
    for samples in (saved(**values), saved(values[a.name], values[b.name])):
        assert verify(stock(source), source, samples=samples).samples == 1
    with pytest.raises(UsageError, match="one array for each"):
        verify(stock(source), source, samples=saved(values[a.name]))


@pytest.mark.parametrize(
    ("samples", "words"),
    [
        (saved(np.ones((16, 16), np.int8)), r"shape \[16, 16\], but the model takes \[1, 256\]"),
        (saved(np.ones((0, 256), np.int8)), "has the shape"),
        (saved(np.full(256, 200, np.uint8)), "do not fit the model's int8"),
        (saved(np.full(256, np.nan)), "do not fit"),
        (saved(np.array([{}] * 256)), "file of numbers"),
        ([("mine.npy", saved(np.ones(256))[0][1][:200])], "not a whole"),
        ([("mine.npy", b"1,2,3")], "not a whole"),
    ],
)
def test_bad_samples_are_explained(samples, words):
    with pytest.raises(UsageError, match=f"mine.npy.*{words}"):
        verify(stock("autoencoder"), example("autoencoder"), samples=samples)


@pytest.mark.parametrize(
    "name", ["mww_v2_vad", "tflm_person_detect", "mlonmcu_rnnoise", "csi_har_transformer"]
)
def test_real_models_pass_on_litert_alone(name, without_micro):
    assert verify(stock(zoo(name), options=SIZE), zoo(name)).passed


def test_the_stale_allocation_that_vela_copies_is_a_fault():
    source = zoo("cfu_hps_presence")
    assert "stale plan" in verify(stock(source), source).hazards.reason


@pytest.mark.parametrize("name", ["tflm_dtln_noise_suppression", "tflm_keyword_svdf"])
def test_stateful_operators_need_no_tflite_micro(name, without_micro):
    assert verify(stock(zoo(name)), zoo(name)).passed


def test_litert_is_kept_from_an_svdf_that_would_corrupt_its_heap():
    with pytest.raises(CannotRunError, match="SVDF"):
        Reference(zoo("tflm_keyword_svdf"))


@pytest.mark.parametrize("ignored", ["MEAN", "UNIDIRECTIONAL_SEQUENCE_LSTM"])
def test_an_lstm_beside_the_cpu_keeps_its_operands_and_its_state(ignored):
    pytest.importorskip("tflite_micro")
    model = read_model(zoo("tflm_mnist_lstm"))
    [y], model.signatures = model.main.outputs, []
    model.main.outputs = [Tensor("mean", "int8", y.shape, y.quantization)]
    inputs = [y, constant("axes", np.int32([0]))]
    model.main.operators.append(Operator("MEAN", inputs, model.main.outputs, schema.ReducerOptionsT(True)))
    options = BuildOptions(vela=VelaOptions(ignore_ops=(ignored,)), verify=True)
    facts = build(write_model(model), builtin_target(FAMILIES[0]), options).facts
    assert facts.checks.reference.result == "pass"
    assert any("RESHAPE" in note for note in facts.notes) == (ignored == "MEAN")
