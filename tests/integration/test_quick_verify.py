"""The check that every build gets: what it must catch, what it must let pass, and what it spends."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from examples.builder import ModelBuilder
from tests.support.builds import FAMILIES, example, stock
from tests.support.checks import quick_verify, verify
from tests.support.zoo import SHARED
from workers.pipeline.execute.device import SourceDevice
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.graph.model import Operator, Quantization, Tensor
from workers.pipeline.verify import expectation, verdict

FAULTS = SHARED / "faults"
U55, _, U85 = FAMILIES
RIGHT_ON = {
    "wrong_div_on_u85": U55,
    "wrong_int16_conv_leaky_relu_pad": U55,
    **dict.fromkeys(("wrong_slice_then_matmul", "wrong_split_then_attention"), U85),
    "wrong_uint8_depth_multiplier_relu6": U85,
}


def check(source, compiled_from=None, target=U55):
    return quick_verify(stock(compiled_from or source, target), source, target)


def changed(source, edit):
    model = read_model(source)
    edit(model.main.operators)
    return write_model(model)


def shift_bias(operator, steps):
    """Moves every channel of the result by that many quantisation steps."""
    bias, output = operator.inputs[2], operator.outputs[0]
    shift = np.round(steps * output.quantization.scale / np.array(bias.quantization.scales))
    bias.data = (bias.values + shift).astype(bias.dtype).tobytes()


@pytest.mark.parametrize("target", [U55, U85])
@pytest.mark.parametrize(
    "path",
    [path for kind in ("wrong", "alarm", "unverified") for path in sorted(FAULTS.glob(f"{kind}_*"))],
    ids=lambda path: path.stem,
)
def test_velas_known_faults_fail_and_its_right_files_pass(path, target):
    result = check(path.read_bytes(), target=target)
    is_wrong = path.stem.startswith("wrong") and RIGHT_ON.get(path.stem) != target
    assert (result.failed, result.passed, bool(result.first_difference)) == (is_wrong, not is_wrong, is_wrong)


@pytest.mark.skipif(not FAULTS.is_dir(), reason="needs a file from Vela 3")
def test_a_concatenation_that_two_streams_fill_passes():
    file = (FAULTS / "compiled/alarm_old_vela_concat_vela.tflite").read_bytes()
    assert verify(file, (FAULTS / "alarm_old_vela_concat.tflite").read_bytes()).passed


@pytest.mark.parametrize("target", [U55, U85])
def test_a_wrong_layer_is_found_behind_an_arg_max_that_never_changes(target):
    def model(operation):
        net = ModelBuilder()
        first = net.input((1, 4, 4, 8))
        x = net.conv(first, 8)
        lead = net.parameter([127] + [-128] * 7, "int8", Quantization((1.0,), (0,)))
        real = net.real[x] + ([127] + [-128] * 7)
        options = {"ADD": schema.AddOptionsT(), "MUL": schema.MulOptionsT()}[operation]
        y = net.operator(operation, [x, first], net.real[x] + net.real[first], options)
        z = net.operator("ADD", [y, lead], real, schema.AddOptionsT())
        options = schema.ArgMaxOptionsT(schema.TensorType.INT32)
        best = net.operator("ARG_MAX", [z, net.parameter(3)], real.argmax(3), options, dtype="int32")
        best.quantization = None
        return net.build(best)

    assert check(model("ADD"), target=target).passed
    assert check(model("ADD"), model("MUL"), target).first_difference.index == 1


@pytest.mark.parametrize(("dtype", "steps"), [("int8", 3), ("int16", 200)])
def test_an_error_after_a_fused_layer_is_allowed_only_what_rounding_explains(dtype, steps):
    net = ModelBuilder(dtype=dtype)
    x = net.fully_connected(net.input((4, 32)), 32)
    source = net.build(net.leaky_relu(x, 0.5) if dtype == "int8" else net.unary("RELU", x))
    assert check(source).passed
    assert check(source, changed(source, lambda operators: shift_bias(operators[0], steps))).failed


def test_one_step_in_every_element_is_no_rounding():
    net = ModelBuilder()
    source = net.build(net.fully_connected(net.input((4, 32)), 64))
    result = check(source, changed(source, lambda operators: shift_bias(operators[0], 1)))
    assert (result.failed, result.first_difference.index) == (True, 0)


def test_a_fault_in_a_single_value_is_found():
    net = ModelBuilder()
    source = net.build(net.fully_connected(net.fully_connected(net.input((1, 16)), 1), 1))
    assert check(source).passed
    assert check(source, changed(source, lambda ops: shift_bias(ops[0], 3))).first_difference.index == 0


def test_a_wrong_rearrangement_is_named_rather_than_its_reader():
    def model(before):
        net = ModelBuilder()
        x = net.input((1, 8, 8, 8))
        padded = net.pad(net.concat([x, x]), [(0, 0), (0, 0), (0, 0), (0, 1)])
        model = net.model(net.conv(padded, 8))
        if before:
            pad = model.main.operators[1]
            pad.kind, pad.options = "PADV2", None
            pad.inputs.append(net.parameter([100], "int8", x.quantization))
        return write_model(model)

    assert check(model(False), model(True)).first_difference.operator == "PAD"


def test_what_an_operator_without_a_kernel_reads_and_what_follows_it_are_checked():
    net = ModelBuilder()
    model = net.model(net.conv(net.unary("ABS", net.conv(net.input((1, 8, 8, 4)), 8)), 8))
    middle = model.main.operators[1]
    middle.kind, middle.custom_code, middle.custom_options = "CUSTOM", "Mine", b"x"
    source = write_model(model)
    assert check(source).reference.result == "skipped"
    for index in (0, 2):
        wrong = changed(source, lambda operators, index=index: shift_bias(operators[index], 90))
        assert check(source, wrong).first_difference.index == index


def test_flags_are_found_though_the_npu_stores_true_as_minus_one():
    def model(comparison):
        net = ModelBuilder()
        a, b = net.input((1, 40, 8)), net.input((1, 40, 8))
        flags, every = Tensor("flags", "bool", a.shape), Tensor("every", "bool", (1, 8))
        net.append(Operator(comparison, [a, b], [flags]))
        net.append(Operator("REDUCE_ALL", [flags, net.parameter([1])], [every], schema.ReducerOptionsT()))
        return net.build(every)

    assert check(model("GREATER"), target=U85).passed
    assert check(model("GREATER"), model("LESS"), U85).first_difference.index == 0


def test_a_small_model_gets_many_inputs_and_a_large_one_a_single_input():
    def samples(side):
        net = ModelBuilder()
        return check(net.build(net.conv(net.input((1, side, side, 3)), 8))).samples

    assert (samples(8), samples(256)) == (16, 1)


@pytest.mark.parametrize(("capacity", "is_shared"), [(1 << 30, True), (0, False)])
def test_targets_share_the_reference_run_while_there_is_room(capacity, is_shared, monkeypatch):
    runs, values = [], SourceDevice.values
    monkeypatch.setattr(SourceDevice, "values", lambda *args: runs.append(1) or values(*args))
    monkeypatch.setattr(expectation, "_KEPT_BYTES", capacity)
    monkeypatch.setattr(verdict, "_expectations", expectation.Expectations())
    counts = [check(example("resnet"), target=target).samples for target in FAMILIES]
    assert len(runs) == (max(counts) if is_shared else sum(counts))
