"""Weights that stay in the arena: the search, the file, the checks, and TensorFlow Lite Micro's planner."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from msgspec.structs import replace as changed

from examples.builder import ModelBuilder
from examples.models import autoencoder, keyword_spotter
from farm import Farm
from farm.spec.options import Limits, TuneOptions, VelaOptions
from farm.spec.request import Model
from farm.targets import named_target
from tests.support.builds import edited, stock
from tests.support.random_graphs import random_model
from tests.support.stateful_models import accumulators, counted_loop, ends_on_cpu
from workers.npu.commands import ARENA, Dma, DmaSide, Wait
from workers.npu.families import family_of
from workers.npu.payload import pack_payload
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.tflite.compiled import arena_offsets, npu_operators, set_arena_offsets
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.graph.model import Operator, Tensor, constant
from workers.pipeline.tune.in_process import InProcess
from workers.pipeline.tune.policy import tune
from workers.pipeline.tune.resident import keeping
from workers.pipeline.verify.hazards import check_hazards
from workers.pipeline.verify.schedule import check_schedule
from workers.pipeline.verify.verdict import quick_verify

SLOW_FLASH = "himax-we2"
FAMILIES = (SLOW_FLASH, "ethos-u65-256+Shared_Sram", "alif-e8")


@cache
def stages(model, target):
    return InProcess(model, named_target(target).target, TuneOptions())


def tuned(model, target=SLOW_FLASH, sram=1 << 20, resident_weights=True, **options):
    options = TuneOptions(Limits(sram), resident_weights=resident_weights, **options)
    build = tune(lambda _: stages(model, target), named_target(target).target, options)
    assert not any("withheld" in note or "failed" in note for note in build.facts.notes)
    assert build.facts.footprint.sram_bytes + build.facts.reserve_bytes <= sram
    assert build.facts.checks.hazards.result == build.facts.checks.schedule.result == "pass"
    return build


@pytest.mark.parametrize("target", FAMILIES)
def test_when_everything_fits_all_stay(target):
    build, plain = (tuned(keyword_spotter(), target, resident_weights=each) for each in (True, False))
    image, facts = read_image(build.artifact), build.facts
    assert {span.region for kernel in image.kernels for span in kernel.weights} == {ARENA}
    assert facts.cycles < plain.facts.cycles == plain.facts.first_cycles
    assert facts.first_cycles > facts.cycles == sum(layer.cycles for layer in facts.layers)
    assert 0 < facts.footprint.resident_bytes < facts.footprint.arena_bytes
    assert facts.footprint.flash_bytes < 1.05 * plain.facts.footprint.flash_bytes
    assert facts.reserve_bytes >= image.container.runtime_bytes()


@pytest.mark.parametrize("target", FAMILIES)
def test_tables_and_constant_operands_stay_too(target):
    net = ModelBuilder()
    x = net.unary("TANH", net.conv(net.input((1, 12, 12, 8)), 8))
    offsets = constant("offsets", np.arange(-4, 4, dtype=np.int8), x.quantization)
    net.real[offsets] = np.zeros(8)
    image = read_image(tuned(net.build(net.add(x, offsets)), target).artifact)
    assert not any(
        image.streams[each].constants for each in image.model.main.operators if each in image.streams
    )


def test_part_of_a_layer_stays_when_the_whole_cannot():
    net = ModelBuilder()
    model = net.build(net.fully_connected(net.input((1, 256)), 256))
    plain = tuned(model, resident_weights=False).facts
    half = tuned(model, sram=plain.footprint.flash_bytes // 2 + 4096).facts
    assert 0.3 < half.footprint.resident_bytes / plain.footprint.flash_bytes < 0.6
    assert half.cycles < 0.7 * plain.cycles


@pytest.mark.parametrize("seed", range(6))
def test_any_graph_in_any_room_is_right_and_no_slower(seed):
    model, target = random_model(seed), FAMILIES[seed % 3]
    least = tuned(model, target, goal="sram").facts
    for share in (0.3, 0.8):
        sram = least.footprint.sram_bytes + least.reserve_bytes + int(share * least.footprint.flash_bytes)
        with_flag, without = (tuned(model, target, sram, each).facts.cycles for each in (True, False))
        assert with_flag <= without


@pytest.mark.parametrize("target", FAMILIES)
@pytest.mark.parametrize("model", [accumulators, ends_on_cpu])
def test_state_and_cpu_operators_go_with_them(model, target):
    facts = tuned(model(), target).facts
    assert facts.footprint.resident_bytes
    assert facts.checks.reference.result == "pass"


@pytest.mark.parametrize(
    ("model", "target", "options", "why"),
    [
        (autoencoder, "ethos-u65-256", {}, "dedicated cache"),
        (autoencoder, "himax-we2+Sram_Only", {}, "already"),
        (autoencoder, SLOW_FLASH, {"goal": "sram"}, "least SRAM"),
        (counted_loop, SLOW_FLASH, {}, "Vela's schedules"),
    ],
)
def test_the_result_says_why_none_stay(model, target, options, why):
    options = TuneOptions(resident_weights=True, **options)
    facts = tune(lambda _: stages(model(), target), named_target(target).target, options).facts
    assert not facts.footprint.resident_bytes
    assert any(note.startswith("No weights are resident") and why in note for note in facts.notes)


def test_without_the_flag_a_large_gain_is_named():
    def hints(sram):
        facts = tuned(autoencoder(), sram=sram, resident_weights=False).facts
        return facts, [note for note in facts.notes if "--resident-weights" in note]

    plain, _ = hints(1 << 20)
    for sram in (1 << 20, plain.footprint.flash_bytes // 2):
        facts, [hint] = hints(sram)
        gain = 1 - tuned(autoencoder(), sram=sram).facts.cycles / facts.cycles
        assert int(hint.split("about ")[1].split("%")[0]) == pytest.approx(100 * gain, abs=10)
    assert not hints(plain.footprint.flash_bytes // 20 + plain.reserve_bytes)[1]


def with_commands(image, number, edit):
    operator, stream = list(image.streams.items())[number]
    commands = edit([each for each in stream.commands if not isinstance(each, Wait)])
    payload = changed(stream.payload, commands=family_of(stream.payload.accelerator).emit(commands))
    streams = image.streams | {operator: replace(stream, driver_data=pack_payload(payload))}
    return read_image(image.container.write(replace(image, streams=streams)))


def short_load(image):
    return with_commands(image, 1, lambda dmas: [changed(dmas[0], length=dmas[0].length - 256)])


def late_overwrite(image):
    """Only the inferences after the first go wrong."""
    spoil = Dma(0, DmaSide(ARENA, 0), DmaSide(ARENA, image.offsets[image.resident]), 1024)
    return with_commands(image, 0, lambda commands: [*commands, spoil])


def late_load(image):
    """Only the first inference goes wrong."""
    file = image.container.write(image)
    return read_image(edited(file, lambda model, _: model.main.operators.reverse()))


@pytest.mark.parametrize(
    ("fault", "hazard"),
    [
        (short_load, "nothing has written"),
        (late_overwrite, "overwrites resident"),
        (late_load, "at the start"),
    ],
)
def test_every_check_finds_a_fault_of_the_first_or_of_later_inferences(fault, hazard):
    model = keyword_spotter()
    image, lowering = read_image(tuned(model).artifact), stages(model, SLOW_FLASH).lowered.build.image
    assert check_schedule(lowering, image).result == "pass"
    faulty = fault(image)
    assert hazard in check_hazards(faulty).reason
    assert check_schedule(lowering, faulty).result != "pass"
    assert quick_verify(faulty, model, "ethos-u55-64").reference.result != "pass"


def test_the_hazard_check_wants_the_runtime_and_the_cpu_kept_out():
    file = tuned(ends_on_cpu()).artifact

    def misplace_output(model, offsets):
        offsets[model.main.outputs[0]] = offsets[model.subgraphs[1].tensors[-1]]

    assert "scratch buffer" in check_hazards(read_image(edited(file, drop_keeper))).reason
    assert "among the resident weights" in check_hazards(read_image(edited(file, misplace_output))).reason


def drop_keeper(model, _offsets):
    assert model.main.operators.pop().kind == "CALL_ONCE"


def with_stand_ins(file):
    """The wheel has no Ethos-U kernel, so copies take the streams' places, with the same scratch operand.

    One more output shows the resident weights as an inference finds them.
    """
    model = read_model(file)
    offsets, weights = arena_offsets(model), model.subgraphs[1].tensors[-1]
    for npu in npu_operators(model):
        [result] = npu.outputs or [Tensor("nothing", "uint8", (16,))]
        values = npu.constants.values if result is weights else np.ones(result.shape, result.dtype)
        operator = npu.operator
        operator.kind, operator.custom_code, operator.custom_options = "RESHAPE", None, None
        operator.inputs, operator.outputs = [constant("values", values), npu.scratch], [result]
    found, shown = replace(weights), replace(weights)
    model.main.operators.insert(1, Operator("RESHAPE", [found], [shown]))
    model.main.outputs.append(shown)
    for graph in model.subgraphs:
        graph.tensors = graph.used_tensors()
    set_arena_offsets(model, offsets | {found: offsets[weights], shown: 1 << 19})
    return write_model(model)


def test_tensorflow_lite_micro_keeps_its_kernels_scratch_out_of_them():
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    net = ModelBuilder()
    model = net.build(net.transpose_conv(net.conv(net.input((1, 8, 8, 8)), 8), 8))
    image = read_image(stock(model, options=VelaOptions(ignore_ops=("TRANSPOSE_CONV",))))
    weights = np.random.default_rng(0).bytes(8192)
    file = keeping(image, 4096 + len(weights), weights)

    def intact(file):
        interpreter = runtime.Interpreter.from_bytes(with_stand_ins(file), arena_size=1 << 20)
        for _ in range(2):
            interpreter.invoke()
            yield interpreter.get_output(1).tobytes() == weights
            interpreter.reset()

    assert list(intact(file)) == [True, True]
    assert list(intact(edited(file, drop_keeper))) == [True, False]


def test_the_figures_reach_the_store_the_header_and_the_report(farm, tmp_path):
    model, limit = Model("net", autoencoder()), {"sram": "64KiB"}
    (tmp_path / "net.tflite").write_bytes(model.data)
    manifest = tmp_path / "m.toml"
    manifest.write_text(
        f'models=["net.tflite"]\ntargets=["{SLOW_FLASH}"]\nsram="64KiB"\nresident_weights=true'
    )
    [result] = farm.tune(model, SLOW_FLASH, resident_weights=True, **limit)
    assert [(each.cached, each.artifact) for each in farm.sweep(manifest)] == [(True, result.artifact)]
    assert result.first_cycles > result.cycles
    figures = farm.sql("SELECT first_cycles, resident_bytes FROM v_artifacts").rows
    assert figures == [(result.first_cycles, result.resident_bytes)]
    assert farm.verify(result.artifact).passed

    [written] = farm.get(result.artifact, output=tmp_path / "net.c")
    header = (tmp_path / "net.h").read_text()
    assert f"NET_RESIDENT_SIZE {result.resident_bytes}u" in header
    assert all(words in header for words in ("do not lend the arena", "AddCallOnce", "RUNTIME_HONOURS_PLAN"))
    assert written.arena_size <= 64 << 10
    assert "resident weights" in farm.get(result.artifact, output=tmp_path / "net.npz")[0].error
    assert "Resident weights" in farm.report(result.artifact, output=tmp_path / "r.html").read_text()

    # Firmware that did not ask for them may reuse its arena, so the quicker build must not stand in.
    [plain] = farm.tune(model, SLOW_FLASH, **limit)
    assert farm.show(model="net", target=SLOW_FLASH, best=True).entry.artifact == plain.artifact


def test_a_compiled_file_gains_them_too(tmp_path):
    with Farm(concurrency=1) as farm:
        compiled = Model("net", stock(autoencoder()))
        [result] = farm.tune(compiled, sram="1MiB", resident_weights=True, output=tmp_path / "r.tflite")
        assert result.resident_bytes
        [again] = farm.tune(tmp_path / "r.tflite")
        assert (again.artifact, again.cycles) == (result.artifact, result.cycles)
