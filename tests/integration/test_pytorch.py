"""Tuning and checking .pte files and TOSA graphs, in one process."""

import io

import numpy as np
import pytest

from farm.spec.errors import ModelError, NoFitError
from farm.spec.options import BuildOptions, Limits, TuneOptions, VelaOptions
from farm.spec.verdict import VerifyOptions
from farm.targets import builtin_target
from farm.targets.lookup import target_of_file
from tests.support.pte import SAMPLES, delegate, delegates_of, needs_samples, pte, raw, run_delegate
from tests.support.tosa import TosaBuilder, convolutions, sliced_product
from workers.npu.payload import unpack_payload
from workers.pipeline.build import build
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.tosa.read import read_tosa
from workers.pipeline.repair import tosa as repair
from workers.pipeline.tune.compiled import own_target
from workers.pipeline.tune.in_process import tune_in_process
from workers.pipeline.vela.regor import run_regor
from workers.pipeline.verify.delegates import verify_against_tosa

U55 = builtin_target("ethos-u55-128")
SMALLEST = TuneOptions(goal="sram")


def outputs(file):
    return [run_delegate(blocks) for blocks in delegates_of(file)]


def velas(graph):
    return run_regor(graph, U55, VelaOptions()).file


def verdict(file, *graphs):
    return verify_against_tosa(read_image(file), [*map(read_tosa, graphs)], None, VerifyOptions())


@pytest.mark.parametrize("segments", [False, True])
def test_each_delegate_is_tuned_and_keeps_only_its_own_weights(segments):
    file = pte(delegate(velas(convolutions())), delegate(raw("autoencoder")), segments=segments)
    tuned = tune_in_process(file, U55, SMALLEST)
    assert outputs(tuned.artifact) == outputs(file)
    assert tuned.facts.footprint.arena_bytes < read_image(file).footprint(U55).arena_bytes / 2
    for before, after in zip(delegates_of(file), delegates_of(tuned.artifact), strict=True):
        assert len(after["weight_data"]) < 1.2 * len(before["weight_data"])
    assert [each.operator for each in tuned.facts.placements if each.where == "cpu"] == ["aten::sort"]
    assert tuned.facts.checks.reference.result == "skipped"


@pytest.mark.parametrize("holds_scratch", [False, True])
def test_the_older_block_layouts_stay_as_their_runtimes_need(holds_scratch):
    file = pte(delegate(raw("keyword_spotter"), rank=4, holds_scratch=holds_scratch))
    tuned = tune_in_process(file, U55, SMALLEST)
    [before], [after] = delegates_of(file), delegates_of(tuned.artifact)
    assert tuned.facts.scheduled_by == "farm"
    assert (list(after), len(after["inputs"])) == (list(before), len(before["inputs"]))
    assert outputs(tuned.artifact) == outputs(file)


def test_a_cop2_payload_gives_the_new_size_of_the_fast_scratch():
    file = pte(delegate(raw("keyword_spotter", "ethos-u65-256", VelaOptions(cop_format="COP2"))))
    tuned = tune_in_process(file, builtin_target("ethos-u65-256"), TuneOptions(Limits(sram=12_000)))
    payload = unpack_payload(delegates_of(tuned.artifact)[0]["cmd_data"])
    assert payload.format == "COP2"
    assert 0 < tuned.facts.footprint.fast_scratch_bytes <= payload.fast_scratch_size <= 12_000
    assert outputs(tuned.artifact) == outputs(file)


def test_planned_memory_counts_against_the_limit_and_integer_inputs_are_advised():
    file = pte(delegate(raw("keyword_spotter")), float_values=10_000)
    facts = tune_in_process(file, U55, TuneOptions(Limits(sram=62_000))).facts
    assert facts.reserve_bytes == 50_000
    assert facts.footprint.sram_bytes <= 12_000
    assert any("Integer inputs and outputs would save about 39,984" in note for note in facts.notes)
    with pytest.raises(NoFitError, match="planned memory is 50,000 bytes"):
        tune_in_process(file, U55, TuneOptions(Limits(sram=52_000)))

    small = tune_in_process(pte(delegate(raw("keyword_spotter")), float_values=490), U55, SMALLEST).facts
    assert not any("Integer inputs" in note for note in small.notes)


def test_a_file_with_planned_scratch_stays_as_it_is():
    file = pte(delegate(raw("keyword_spotter")), planned_scratch=True)
    tuned = tune_in_process(file, U55, SMALLEST)
    assert tuned.artifact == file
    assert any("planned scratch" in note for note in tuned.facts.notes)


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("Arm/vela.ini Ethos_U55_High_End_Embedded Shared_Sram", "ethos-u55-128"),
        ("Arm/vela.ini Ethos_U55_High_End_Embedded Sram_Only", "ethos-u55-128+sram_only"),
        (
            "Arm/vela.ini Ethos_U55_Deep_Embedded Shared_Sram",
            "ethos-u55-128-Ethos_U55_Deep_Embedded-Shared_Sram",
        ),
        ("Arm/vela.ini Unheard_Of Shared_Sram", "ethos-u55-128"),
        ("own.ini Ethos_U55_Deep_Embedded Sram_Only", "ethos-u55-128"),
    ],
)
def test_the_target_comes_from_the_compile_specs(flags, name):
    flags = "--config={} --system-config={} --memory-mode={}".format(*flags.split())
    assert target_of_file(own_target(read_image(pte(delegate(raw("autoencoder")), flags=flags)))).name == name


def test_a_raw_file_is_tuned_and_keeps_its_quantisation():
    file = raw("keyword_spotter")
    tuned = tune_in_process(file, U55, SMALLEST).artifact
    before, after = (np.load(io.BytesIO(each), allow_pickle=True) for each in (file, tuned))
    assert after["scratch_size"] < before["scratch_size"]
    assert after["input_quantization"][0]["scale"] == before["input_quantization"][0]["scale"]
    assert outputs(pte(delegate(tuned))) == outputs(pte(delegate(file)))


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u65-256", "ethos-u85-256"])
def test_a_tosa_graph_is_tuned_and_its_layers_have_names(tosa_tools, target):
    tuned = tune_in_process(convolutions(), builtin_target(target), TuneOptions(Limits(sram=30_000)))
    assert tuned.facts.checks.reference.result == "pass"
    assert [each.name for each in tuned.facts.layers if each.macs > 100_000] == [
        f"conv2d{n}" for n in range(3)
    ]
    assert outputs(pte(delegate(tuned.artifact))) == outputs(pte(delegate(velas(convolutions()))))


def test_a_build_of_a_tosa_graph_is_velas(tosa_tools):
    assert build(convolutions(), U55, BuildOptions()).artifact == velas(convolutions())


def test_a_slice_into_a_batched_matmul_is_found_and_repaired(tosa_tools):
    graph = sliced_product()
    assert verdict(pte(delegate(velas(graph))), graph).first_difference.name == "matmul0"

    built = build(graph, U55, BuildOptions())
    assert [(each.kind, each.operator) for each in built.facts.repairs] == [("copy", "MATMUL")]
    values = np.random.default_rng(0).integers(-128, 128, (2, 2, 8, 8), np.int8)
    [result] = run_delegate(delegates_of(pte(delegate(built.artifact)))[0], [values])
    expected = np.clip(values[0].astype(int) @ values[1] / (100 * 8**0.5), -128, 127)
    assert np.abs(np.frombuffer(result, np.int8) - expected.ravel()).max() <= 0.51


def test_a_fault_with_no_repair_is_refused_with_its_operator(tosa_tools, monkeypatch):
    monkeypatch.setattr(repair, "_sliced_products", lambda source: {})
    with pytest.raises(ModelError, match=r"withheld.*MATMUL 'matmul0'"):
        build(sliced_product(), U55, BuildOptions())


def test_a_wrong_layer_is_found_though_the_output_does_not_show_it(tosa_tools):
    net = TosaBuilder()
    x = net.conv(net.conv(net.input((1, 16, 16, 8)), 16), 16)
    graph = net.build(net.slice(x, (0, 0, 0, 0), (1, 16, 16, 1)))
    file = velas(graph)
    weights = next(
        each for each in read_tosa(graph).block.tables(2) if each.numbers(1, "i") == (16, 3, 3, 16)
    )
    wrong = bytearray(graph)
    wrong[weights.vector(3, "B")[0] + 5 * 144] ^= 0x20  # of a channel that the slice drops
    assert verdict(file, graph).passed
    assert verdict(file, bytes(wrong)).first_difference.name == "conv2d1"


def test_delegates_find_their_graphs_in_any_order(tosa_tools):
    first, second, retrained, other = convolutions(), convolutions(1), convolutions(2), convolutions(size=16)
    file = pte(delegate(velas(first)), delegate(velas(second)))
    assert verdict(file, other, second, retrained, first).passed
    assert verdict(file, second).reference.result == "skipped"
    assert verdict(file, first, retrained).first_difference.name == "conv2d0"
    assert "not compiled from this model" in verdict(file, other).reference.reason


def test_an_invalid_graph_is_refused(tosa_tools):
    net = TosaBuilder()
    graph = net.build(net.slice(net.conv(net.input((1, 8, 8, 8)), 8), (0, 4, 0, 0), (1, 8, 8, 8)))
    with pytest.raises(ModelError):
        build(graph, U55, BuildOptions())


@needs_samples
@pytest.mark.parametrize("name", ["cpu_in_middle-u55-128", "ds_cnn_intio-u55-128", "resnet8-u65-256"])
def test_a_tuned_sample_equals_its_reference(name):
    file = (SAMPLES / f"{name}.pte").read_bytes()
    tuned = tune_in_process(file, target_of_file(own_target(read_image(file))).target, SMALLEST)
    assert tuned.facts.scheduled_by == "farm"
    for number, blocks in enumerate(delegates_of(tuned.artifact)):
        reference = np.load(SAMPLES / f"{name}.{number}.ref.npz")
        assert run_delegate(blocks, [reference["input0"]]) == [reference["output0"].tobytes()]


@needs_samples
def test_verify_reports_the_two_samples_that_vela_miscompiles(tosa_tools):
    wrong = {}
    for path in SAMPLES.glob("*.pte"):
        graphs = [read_tosa(each.read_bytes()) for each in SAMPLES.glob(f"{path.stem}.*.tosa")]
        found = verify_against_tosa(read_image(path.read_bytes()), graphs, None)
        if not found.passed:
            wrong[path.stem] = found.first_difference.operator
    assert wrong == {"sliced_matmul-u55-128": "MATMUL", "vit-u85-256": "MATMUL"}
