"""What a build reports, and how it keeps to its limits."""

import subprocess
import sys
from pathlib import Path

import pytest
from ai_edge_litert import schema_py_generated as schema
from msgspec.structs import replace

from examples.builder import ModelBuilder
from examples.models import keyword_spotter, resnet, segmenter
from farm.spec.errors import ModelError, NoFitError
from farm.spec.options import Limits, VelaOptions
from farm.targets import builtin_target
from tests.support.checks import overwrites_input
from tests.support.rewrites import FAMILIES, U55, built
from tests.support.zoo import SHARED
from workers.npu.commands import Kind
from workers.pipeline.build import check
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.graph.model import ABSENT, Operator, Subgraph
from workers.pipeline.repair import judge
from workers.pipeline.repair.settle import settle
from workers.pipeline.tune.candidates import vela_candidate
from workers.pipeline.vela.regor import run_regor

RESNET = resnet()


@pytest.mark.parametrize("target", FAMILIES)
def test_a_plain_build_is_regors_and_its_layers_add_up(target):
    result, plain = built(RESNET, target), run_regor(RESNET, builtin_target(target), VelaOptions())
    facts = result.facts
    assert result.artifact == plain.file
    assert sum(layer.cycles for layer in facts.layers) == facts.cycles
    hardware = builtin_target(target)
    tuned = vela_candidate(settle(RESNET, hardware, VelaOptions()).prepared, hardware, VelaOptions())
    assert (facts.cycles, facts.cycles_by, facts.layers) == (tuned.score.cycles, "stream", tuned.layers)
    assert (facts.layers[0].output_shape, facts.layers[0].macs) == ((1, 32, 32, 16), 32 * 32 * 16 * 27)
    assert (facts.npu_ops, facts.cpu_ops) == (len(read_model(RESNET).main.operators), 0)
    assert facts.input_overwritten == overwrites_input(result.artifact)
    assert facts.checks.reference.result == facts.checks.hazards.result == "pass"


def test_a_build_loads_neither_of_velas_front_ends_and_prints_nothing():
    script = (
        "import sys; from examples.models import autoencoder; from farm.targets import builtin_target;"
        "from farm.spec.options import BuildOptions; from workers.pipeline.build import build;"
        f"build(autoencoder(), builtin_target('{U55}'), BuildOptions());"
        "print(*{'ethosu.vela.vela', 'ethosu.vela.api'} & set(sys.modules))"
    )
    root = Path(__file__).parents[2]
    assert (
        subprocess.run(
            [sys.executable, "-c", script], cwd=root, capture_output=True, check=True
        ).stdout.split()
        == []
    )


def test_each_kernel_has_its_source_operator():
    prepared, result, _ = settle(keyword_spotter(), builtin_target(U55), VelaOptions())
    kernels = result.image.kernels
    kinds = [prepared.placements[source].operator for source in result.kernel_sources()]
    assert list(dict.fromkeys(kinds)) == [
        "CONV_2D",
        "DEPTHWISE_CONV_2D",
        "AVERAGE_POOL_2D",
        "FULLY_CONNECTED",
        "SOFTMAX",
    ]
    assert [kind == "DEPTHWISE_CONV_2D" for kind in kinds] == [
        kernel.kind is Kind.DEPTHWISE for kernel in kernels
    ]


@pytest.mark.parametrize("named", [True, False])
def test_check_explains_the_cpu_and_shows_segments(named):
    model = read_model(segmenter())
    for tensor in model.tensors():
        tensor.name = tensor.name if named else ""
    partition = check(write_model(model), builtin_target(U55))
    assert [(each.where, len(each.operators)) for each in partition.segments] == [
        ("npu", 3),
        ("cpu", 1),
        ("npu", 1),
    ]
    (resize,) = partition.segments[1].operators
    assert "scale-factor" in resize.reason
    assert "2, 4 or 8" in resize.advice
    assert "leave out the 1 operator on the CPU" in partition.notes[-1]


def test_state_is_initialised_first_and_layers_survive_a_second_subgraph():
    model = read_model(RESNET)
    net = ModelBuilder()
    handle = net.tensor("state", net.real[net.parameter(0)], "resource")
    net.append(Operator("VAR_HANDLE", [], [handle], schema.VarHandleOptionsT(sharedName="state")))
    net.append(Operator("ASSIGN_VARIABLE", [handle, net.constant((1, 4))], []))
    model.subgraphs.append(Subgraph([], [], net.model().main.operators, name="init"))
    model.main.operators.insert(0, Operator("CALL_ONCE", [], [], schema.CallOnceOptionsT(1)))
    result = built(write_model(model))
    facts = result.facts
    assert read_model(result.artifact).main.operators[0].kind == "CALL_ONCE"
    assert facts.cpu_ops == 3
    assert sum(layer.cycles for layer in facts.layers) == facts.cycles > 0


@pytest.mark.parametrize("sram", [None, 6_000])
def test_a_cpu_operator_keeps_the_places_of_its_unused_inputs(sram):
    net = ModelBuilder()
    x = net.conv(net.conv(net.conv(net.input((1, 16, 16, 1)), 16), 16), 1)
    y = net.tensor("y", net.real[x], x.dtype, x.quantization)
    net.append(Operator("CUSTOM", [x, ABSENT, net.parameter([1]), ABSENT], [y], custom_code="Own"))
    result = built(net.build(y), limits=Limits(sram=sram, reserve=0))
    inputs = read_model(result.artifact).main.operators[-1].inputs
    assert [tensor is ABSENT for tensor in inputs] == [False, True, False, True]
    assert "CUSTOM(Own)" in result.facts.notes[0]
    assert any("To meet the limits" in note for note in result.facts.notes) == bool(sram)


@pytest.mark.parametrize("target", FAMILIES)
@pytest.mark.parametrize("sram", [38_000, 44_000, 50_000])
def test_smaller_schedules_are_tried(target, sram):
    facts = built(RESNET, target, limits=Limits(sram=sram)).facts
    assert facts.footprint.sram_bytes + facts.reserve_bytes <= sram
    assert facts.reserve_bytes >= 2048 if target == U55 else facts.reserve_bytes == 0
    assert facts.notes[-1].startswith("To meet the limits")


def test_the_limit_is_exact_and_a_miss_names_the_smallest_size_and_its_layer():
    smallest = built(RESNET, vela=VelaOptions(optimise="Size")).facts.footprint.sram_bytes
    assert built(RESNET, limits=Limits(sram=smallest, reserve=0)).facts.footprint.sram_bytes == smallest
    with pytest.raises(NoFitError, match=rf"needs {smallest:,} bytes. The peak is set by layer ., CONV_2D"):
        built(RESNET, limits=Limits(sram=smallest - 1, reserve=0))
    with pytest.raises(NoFitError, match="plus 2,048 reserved"):
        built(RESNET, limits=Limits(sram=smallest))


def test_a_peak_on_the_cpu_is_named():
    net = ModelBuilder()
    model = net.build(net.dequantize(net.conv(net.input((1, 16, 16, 1)), 16)))
    with pytest.raises(NoFitError, match=r"DEQUANTIZE .* on the CPU, which needs 20,480 bytes"):
        built(model, limits=Limits(sram=8000))


def test_constants_count_where_they_live_in_sram():
    target = replace(builtin_target(U55), const_port=0)
    footprint = settle(RESNET, target, VelaOptions())[1].footprint
    assert footprint.sram_bytes == footprint.arena_bytes + footprint.flash_bytes


def test_flash_is_a_hard_limit():
    flash = built(RESNET).facts.footprint.flash_bytes
    assert built(RESNET, limits=Limits(flash=flash - 1)).facts.footprint.flash_bytes < flash
    with pytest.raises(NoFitError, match="1,000 bytes of flash"):
        built(RESNET, limits=Limits(flash=1000))


@pytest.mark.parametrize("verify", [False, True])
def test_a_build_that_no_repair_puts_right_is_withheld(monkeypatch, verify):
    model = keyword_spotter()
    assert built(model, verify=verify).facts.checks.reference.result == "pass"
    other = built(keyword_spotter(seed=1)).artifact
    monkeypatch.setattr(judge, "apply_patches", lambda file, patches: other)
    with pytest.raises(ModelError, match="Vela miscompiles this CONV_2D"):
        built(model, verify=verify)


@pytest.mark.parametrize("target", FAMILIES)
@pytest.mark.parametrize("path", sorted(SHARED.glob("cases/*.tflite")), ids=lambda path: path.stem)
def test_shared_cases_run_on_the_npu(path, target):
    facts = built(path.read_bytes(), target, verify=True).facts
    assert facts.cpu_ops == 0
    assert facts.checks.reference.result == "pass"


@pytest.mark.parametrize("path", sorted(SHARED.glob("zoo/odd/*.tflite")), ids=lambda path: path.stem)
def test_shared_odd_files_are_refused(path):
    causes = {
        "dynamic": "dynamic shape",
        "edgetpu": "Edge TPU",
        "float32": "not quantised",
        "hybrid": "dynamic-range",
    }
    causes |= {"lfs": "LFS pointer", "truncated": "truncated", "vela": "already compiled"}
    with pytest.raises(ModelError, match=causes[path.stem.split("_")[0]]):
        built(path.read_bytes())
