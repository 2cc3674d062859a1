"""The simulator, running Vela's own streams, against the reference kernels."""

import numpy as np
import pytest
from msgspec.structs import replace

from examples.models import keyword_spotter, mobilenet, resnet
from farm.targets import builtin_target
from tests.support.npu import NpuProgram, random_inputs
from tests.support.operator_models import OPERATORS, U85_OPERATORS, operator_model
from tests.support.zoo import ZOO, needs_zoo
from workers.npu.accelerators import ACCELERATORS
from workers.npu.commands import Dma
from workers.npu.decode import decode, read_commands
from workers.npu.errors import NpuError, StreamError
from workers.npu.payload import pack_payload
from workers.npu.registers import REGISTERS
from workers.npu.simulator import simulate
from workers.pipeline.execute.reference import run_model

FAMILIES = ["ethos-u55-128", "ethos-u65-512", "ethos-u85-256"]

# Vela rounds these differently from LiteRT.
OFF_BY_ONE = {("fully_connected", "int16"), ("leaky_relu", "int16")}
OFF_BY_ONE |= {("sum", dtype) for dtype in ("int8", "uint8", "int16")}
# Vela or LiteRT refuses these, or they disagree on what the operator means.
NOT_COMPARABLE = {
    *((name, "uint8") for name in ("abs", "exp", "matmul", "prelu", "select", "squared_difference")),
    *((name, "uint8") for name in OPERATORS if name.startswith("transpose_n")),
    *((name, "int16") for name in ("argmax", "prelu", "squared_difference")),
    *((name, "int16") for name in ("greater_equal", "logical_not", "not_equal", "select")),
    ("dynamic_weights", "uint8"),
}


def largest_error(program, model):
    inputs = random_inputs(model)
    (expected,) = run_model(model, [inputs])[0]
    assert len(np.unique(expected)) > 1
    (actual,) = program.run(inputs)
    return np.abs(actual.astype(np.int64) - expected).max()


def all_in_sram(accelerator):
    target = builtin_target(accelerator)
    return replace(target, const_port=0, arena_port=0, cache_port=0, cache_size=None)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for name in OPERATORS | U85_OPERATORS
        for dtype in ("int8", "uint8", "int16")
        if (name, dtype) not in NOT_COMPARABLE
    ],
)
def test_an_operator_equals_the_reference(name, dtype):
    model = operator_model(name, dtype)
    for accelerator in FAMILIES if name in OPERATORS else FAMILIES[2:]:
        error = largest_error(NpuProgram(model, accelerator), model)
        assert error <= ((name, dtype) in OFF_BY_ONE), accelerator


@pytest.mark.parametrize("accelerator", ACCELERATORS)
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_weight_order_on_every_accelerator(accelerator, dtype):
    for name in (name for name in OPERATORS if name.startswith(("conv", "depthwise"))):
        model = operator_model(name, dtype)
        assert largest_error(NpuProgram(model, accelerator), model) == 0, name


@pytest.mark.parametrize(
    ("name", "macs", "header"),
    [
        ("conv_depth_first", 512, "raw"),
        ("conv_part_kernel", 256, "raw"),
        ("conv_sparse", 128, "raw"),
        ("conv_sparse_part_kernel", 512, "raw"),
        ("conv_nine_values", 512, "palette"),
        ("conv_three_values", 2048, "small palette"),
    ],
)
def test_fast_weights(name, macs, header):
    model = operator_model(name, "uint8")
    program = NpuProgram(model, all_in_sram(f"ethos-u85-{macs}"))
    kernel = program.kernels[0]
    assert kernel.weight_format.fast
    assert kernel.weight_format.sparse == ("sparse" in name)
    assert ("palette", "raw", "small palette")[program.regions[0][kernel.weights[0].address]] == header
    assert largest_error(program, model) == 0


@pytest.mark.parametrize("accelerator", FAMILIES)
@pytest.mark.parametrize("optimise", ["Size", "Performance"])
@pytest.mark.parametrize("network", [resnet, keyword_spotter, mobilenet])
def test_a_network_equals_tflite_micro(network, optimise, accelerator):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    model = network()
    interpreter = runtime.Interpreter.from_bytes(model, arena_size=1 << 20)
    for target in (builtin_target(accelerator), all_in_sram(accelerator)):
        program = NpuProgram(model, target, optimise=optimise)
        for seed in range(2):
            inputs = random_inputs(model, seed)
            interpreter.set_input(inputs[0], 0)
            interpreter.invoke()
            np.testing.assert_array_equal(program.run(inputs)[0], interpreter.get_output(0))


@needs_zoo
@pytest.mark.parametrize("accelerator", FAMILIES)
def test_an_lstm_carries_its_state_from_one_invocation_to_the_next(accelerator):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    model = (ZOO / "tflm_dtln_noise_suppression.tflite").read_bytes()
    interpreter = runtime.Interpreter.from_bytes(model, arena_size=1 << 20)
    program = NpuProgram(model, accelerator)
    for state in (tensor for tensor in program.npu.inputs if tensor.is_variable):
        program.view(state)[...] = state.quantization.zero_point
    inputs, outputs = random_inputs(model), set()
    for _ in range(4):
        interpreter.set_input(inputs[0], 0)
        interpreter.invoke()
        (output,) = program.run(inputs)
        np.testing.assert_array_equal(output, interpreter.get_output(0))
        outputs.add(output.tobytes())
    assert len(outputs) > 1


@pytest.mark.parametrize("accelerator", ACCELERATORS)
@pytest.mark.parametrize("cop_format", ["COP1", "COP2"])
def test_payload_and_commands_pack_to_velas_bytes(accelerator, cop_format):
    program = NpuProgram(keyword_spotter(), accelerator, cop_format=cop_format)
    payload, table = program.payload, REGISTERS[program.accelerator.family]
    assert program.accelerator.name == accelerator
    assert (payload.format, payload.config_word) == (cop_format, ACCELERATORS[accelerator].config_word)
    assert pack_payload(payload) == bytes(program.npu.payload.data)
    words = []
    for _, name, value in read_commands(payload.commands, program.accelerator):
        words += table[name].words(table[name].pack(**table[name].unpack(value)))
    assert np.array(words, "<u4").tobytes() == payload.commands


def test_the_observer_sees_each_output_and_may_replace_it():
    model = keyword_spotter()
    program = NpuProgram(model, FAMILIES[0])
    seen = {}
    (output,) = program.run(random_inputs(model), seen.__setitem__)
    assert [values.shape for values in seen.values()] == [kernel.ofm.shape for kernel in program.kernels]
    last = len(program.kernels) - 1
    np.testing.assert_array_equal(seen[last].ravel(), output.ravel())
    (replaced,) = program.run(random_inputs(model), lambda index, values: ~values if index == last else None)
    np.testing.assert_array_equal(replaced, ~output)


def test_a_short_region_names_the_kernel():
    program = NpuProgram(operator_model("max_pool", "int8"), FAMILIES[0])
    program.regions[1] = program.regions[1][:100]
    with pytest.raises(StreamError, match="leaves region 1, which has 100 bytes") as caught:
        program.run()
    assert caught.value.kernel == 0


@pytest.mark.parametrize("accelerator", FAMILIES)
def test_damaged_commands_give_only_our_errors(accelerator):
    random = np.random.default_rng(0)
    names = ["conv_part_kernel", "softmax", "chain", "average_pool_padded", "resize_bilinear", "tile", "tanh"]
    refused = 0
    for name in names:
        program = NpuProgram(operator_model(name, "int16" if name == "tanh" else "int8"), accelerator)
        for _ in range(60):
            damaged = np.frombuffer(program.payload.commands, np.uint8).copy()
            damaged[random.integers(len(damaged))] ^= 1 << random.integers(8)
            try:
                simulate(decode(damaged.tobytes(), program.accelerator), program.accelerator, program.regions)
            except NpuError:
                refused += 1
    assert 0 < refused < 60 * len(names)


def test_tables_reach_the_end_of_shram():
    program = NpuProgram(operator_model("tanh", "int8"), "ethos-u55-32")
    (load,) = (command for command in program.commands if isinstance(command, Dma))
    (kernel,) = program.kernels
    assert kernel.table == (load.destination.region, load.destination.address, load.length)
    assert kernel.table.address == 14 * 1024
