"""Builds in Arm's own firmware, with its runtime and driver, on QEMU."""

from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from examples.builder import ModelBuilder
from examples.models import autoencoder, keyword_spotter
from farm import Farm
from farm.spec.device import RunRequest
from farm.spec.errors import DeviceError
from farm.spec.request import Model
from tests.support.firmware import runner_command
from tests.support.stateful_models import accumulators
from tests.support.sweeps import small_model
from tests.support.zoo import SHARED
from workers.runners.folder import Assignment
from workers.runners.qemu import run_in_qemu

pytestmark = pytest.mark.usefixtures("arm_firmware")

U55, U65 = "corstone-300", "corstone-300-u65"


def mixed_graph():
    """Two streams with the CPU between them, a float input, and two outputs."""
    net = ModelBuilder()
    x = net.conv(net.quantize(net.float_input((1, 16, 16, 4))), 16, kernel=3)
    a, b = (net.dequantize(net.conv(x, 8, kernel=3)) for _ in range(2))
    x = net.quantize(net.moved("MAXIMUM", [a, b], np.maximum(net.real[a], net.real[b])))
    return net.build(net.dequantize(net.conv(x, 8, kernel=3)), net.max_pool(x))


# A model, a target, and the options of its tune.
CASES = {
    "u55": (keyword_spotter, U55, {"goal": "sram"}),
    "u55-mixed": (mixed_graph, U55, {"goal": "sram"}),
    "u55-state": (accumulators, U55, {}),
    "u65-cache": (small_model, "ethos-u65-256", {}),
    "u65-mixed": (mixed_graph, U65, {"goal": "sram"}),
    "u55-resident": (keyword_spotter, U55, {"resident_weights": True, "sram": "32KiB"}),
    "u65-mixed-resident": (mixed_graph, U65, {"resident_weights": True}),
}


@pytest.fixture
def qemu():
    with Farm(runner=runner_command("qemu"), concurrency=1) as farm:
        yield farm


@pytest.mark.parametrize("case", CASES)
def test_a_tuned_build_allocates_in_its_arena_and_gives_the_simulators_outputs(qemu, case):
    model, target, options = CASES[case]
    [tuned] = qemu.tune(Model(case, model()), target, **options)
    assert tuned.cpu_ops or "mixed" not in case
    assert bool(tuned.resident_bytes) == ("resident" in case)
    [sample] = qemu.run_on_device(tuned.artifact)
    assert sample.result.status == "ok", sample.result.error
    assert (sample.run.result.source, sample.run.result.npu_cycles) == ("emulator", None)
    assert sample.run.result.arena_bytes >= tuned.arena_bytes
    assert "inference_runner-sse-300" in sample.run.result.firmware


def test_the_firmware_has_only_what_the_request_gives(qemu, tmp_path):
    [built] = qemu.build(Model("small", small_model()), "ethos-u65-256", output=tmp_path / "small.tflite")
    request = RunRequest("ethos-u65-256", "Dedicated_Sram", 1 << 16, built.fast_scratch_bytes)
    right = Assignment((tmp_path / "small.tflite").read_bytes(), [bytes(16 * 16 * 8)], request)
    assert run_in_qemu(right).outputs
    for wrong, message in [
        (right._replace(request=replace(request, arena_size=built.arena_bytes)), "Failed to"),
        (right._replace(request=replace(request, fast_scratch_size=64)), "failed to invoke"),
        (right._replace(request=replace(request, accelerator="ethos-u65-512")), "failed to invoke"),
        (right._replace(request=replace(request, accelerator="ethos-u85-256")), "QEMU does not have"),
        (right._replace(inputs=[b"short"]), r"inputs take \[2048\] bytes"),
        (right._replace(model=accumulators()), "VAR_HANDLE"),
    ]:
        with pytest.raises(DeviceError, match=message):
            run_in_qemu(wrong)


def test_instructions_are_counted_exactly_and_grow_with_the_work():
    def count(model, size):
        assignment = Assignment(model, [bytes(size)], RunRequest("ethos-u65-256", "Shared_Sram", 1 << 16))
        return run_in_qemu(assignment, count_instructions=True).result.cpu_instructions

    assert count(autoencoder(), 256) == count(autoencoder(), 256)
    # A Cortex-M55 instruction does at most 16 MACs, and the larger kernel has 16 * 16 * 16 * 16 * 8 more.
    assert count(small_model(kernel=3), 2048) - count(small_model(kernel=1), 2048) > 16**3 * 8


@pytest.mark.skipif(not (SHARED / "executorch").is_dir(), reason="the samples are not beside the checkout")
def test_a_pte_runs_in_executorchs_firmware_before_and_after_a_tune(qemu, tmp_path):
    stem = SHARED / "executorch" / "ds_cnn_intio-u55-128"
    reference = np.load(f"{stem}.0.ref.npz")
    request = RunRequest("ethos-u55-128", "Shared_Sram", 22080)
    model = stem.with_suffix(".pte").read_bytes()
    inference = run_in_qemu(Assignment(model, [reference["input0"].tobytes()], request))
    assert inference.outputs == [reference["output0"].tobytes()]
    assert inference.result.arena_bytes == request.arena_size

    [tuned] = qemu.tune(stem.with_suffix(".pte"), U55, goal="sram", output=tmp_path)
    [sample] = qemu.run_on_device(tuned.artifact)
    assert sample.result.status == "ok", sample.result.error
    assert sample.run.result.arena_bytes == tuned.arena_bytes < request.arena_size
    smaller = replace(request, arena_size=tuned.arena_bytes)
    assignment = Assignment(Path(tuned.path).read_bytes(), [reference["input0"].tobytes()], smaller)
    assert run_in_qemu(assignment).outputs == inference.outputs

    [with_floats] = qemu.tune(stem.with_name("lstm-u55-128.pte"), U55, scheduler="vela", measure=True)
    assert "QuantizeInputs" in with_floats.error
