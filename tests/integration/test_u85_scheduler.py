"""Our own schedules on Ethos-U85. Each goes through all three checks."""

import random

import pytest
from ai_edge_litert import schema_py_generated as schema

from examples.builder import ModelBuilder
from examples.models import mobilenet, resnet
from farm.spec.options import VelaOptions
from farm.targets import builtin_target
from tests.support.operator_models import U85_OPERATORS, operator_model
from tests.support.random_graphs import random_model
from tests.support.tuning import Tuner
from tests.support.wide_graphs.growth import Growth
from workers.npu.commands import INTERNAL, Dma, Storage, chains
from workers.npu.emit.u85 import kernel_values
from workers.pipeline.formats.images import read_image
from workers.pipeline.graph.model import Operator
from workers.pipeline.legalize import rules
from workers.pipeline.legalize.prepare import compile_prepared
from workers.pipeline.tune.candidates import vela_candidate

SHARED = "ethos-u85-256+Shared_Sram"
TARGETS = (
    *("ethos-u85-128+Shared_Sram", "ethos-u85-256", "ethos-u85-512+Shared_Sram", "ethos-u85-1024"),
    *("ethos-u85-2048+Shared_Sram", "ethos-u85-256+Sram_Only", "alif-e8"),
)


def stock(tuner, **options):
    return vela_candidate(tuner.lowered.prepared, tuner.target, VelaOptions(**options)).score


def chains_in(file):
    return [chain for chain in chains(read_image(file).kernels) if len(chain) > 1]


@pytest.mark.parametrize("seed", range(14))
def test_random_graphs_stay_exact_and_within_random_budgets(seed):
    target = builtin_target(TARGETS[seed % len(TARGETS)])
    tuner = Tuner(random_model(seed), target)
    least = tuner.best("sram").score.footprint.sram_bytes
    budget = int(least * random.Random(seed).uniform(0.05 if target.has_dedicated_cache else 1, 2.2))
    assert (
        min(tuner.checked(each).score.footprint.sram_bytes for each in tuner.candidates(sram=budget))
        <= budget
    )


@pytest.mark.parametrize("name", sorted(U85_OPERATORS.keys() - {"div_words"}))  # DIV is left to the CPU
def test_each_operator_that_only_u85_has_is_rescheduled(name):
    tuner = Tuner(operator_model(name, "int8"), SHARED)
    assert (
        tuner.best("sram").score.footprint.arena_bytes <= stock(tuner, optimise="Size").footprint.arena_bytes
    )


def _gathered(net, x):
    indices = [5, 0, 3, 3, 1, 7]
    rows = net.reshape(x, (16, 256))
    gathered = net.moved(
        "GATHER", [rows, net.parameter(indices)], net.real[rows][indices], schema.GatherOptionsT()
    )
    return net.reshape(gathered, (1, 6, 16, 16))


WHOLE = {
    "gather": _gathered,
    "transpose": lambda net, x: net.add(net.transpose(x, (0, 2, 1, 3)), x),
    "resize": lambda net, x: net.resize(x, (32, 32), bilinear=True),
    "kept accumulators": lambda net, x: net.depthwise(x, 5, 4),
}


@pytest.mark.parametrize("name", WHOLE)
def test_what_runs_whole_does_not_stop_its_neighbours(name, monkeypatch):
    monkeypatch.setattr(rules, "RULES", ())  # which would find a quicker form of a long stride
    net = ModelBuilder(0)

    def bottleneck(x):
        return net.conv(net.depthwise(net.conv(x, 128, 1)), 16, 1)

    tuner = Tuner(net.build(bottleneck(WHOLE[name](net, bottleneck(net.input((1, 16, 16, 16)))))), SHARED)
    smallest = tuner.best("sram")
    assert smallest.layers[0].cascade == smallest.layers[1].cascade is not None
    (stream,) = read_image(smallest.file).streams.values()
    copies = [each for each in stream.commands if isinstance(each, Dma) and each.index]
    assert bool(copies) == (name == "gather")
    assert all(each.destination.region != INTERNAL for each in copies)
    assert any(each.ofm.storage is Storage.NONE for each in stream.kernels) == (name == "kept accumulators")


def test_chains_are_formed_for_speed_and_never_cut_into_rows():
    tuner = Tuner(resnet(), "alif-e8")
    assert len(chains_in(tuner.best().file)) > 3
    for candidate in (tuner.best(), tuner.best("sram")):
        kernels = read_image(candidate.file).kernels
        for kernel, origin in zip(kernels, candidate.origins, strict=True):
            if kernel.ofm.storage is Storage.CHAINED:
                assert kernel.shape[:2] == tuner.lowered.build.image.kernels[origin.kernel].shape[:2]


def test_our_chains_set_the_registers_that_velas_do():
    net = ModelBuilder(0)
    x = net.conv(net.input((1, 8, 8, 16)), 16)
    y = net.mul(net.add(net.conv(x, 16), x), net.constant((1, 1, 1, 16)))
    tuner = Tuner(net.build(net.conv(y, 16)), SHARED)
    (ours,) = [part.kernels for part in tuner.pricer.chains.values() if len(part.kernels) == 3]
    unscheduled = VelaOptions(
        tensor_allocator="LinearAlloc", disabled_features=("WeightBuffering", "ReuseIFM")
    )
    (theirs,) = chains_in(compile_prepared(tuner.lowered.prepared, tuner.target, unscheduled).file)

    def settings(chain):
        values = (kernel_values(kernel, chain[0], tuner.pricer.system.accelerator) for kernel in chain)
        return [{name: value for name, value in each.items() if "BASE" not in name} for each in values]

    assert settings(ours) == settings(theirs)


def test_a_model_with_an_initialiser_is_rescheduled_and_its_variable_is_not_copied():
    net = Growth(0, "int8")
    x = net.input((1, 4, 12, 8))
    handle = net.tensor("handle", net.real[x][0, 0, 0, 0], "resource")
    net.append(Operator("VAR_HANDLE", [], [handle], schema.VarHandleOptionsT("", handle.name)))
    net.start_with(handle.name, net.parameter(net.random.integers(-9, 9, x.shape), x.dtype, x.quantization))
    last = net.operator("READ_VARIABLE", [handle], net.real[x], quantization=x.quantization)
    history = net.concat([last, x], 1)
    net.append(Operator("ASSIGN_VARIABLE", [handle, net.slice(history, (0, 4, 0, 0), history.shape)], []))
    tuner = Tuner(net.finish([net.conv(net.conv(history, 64), 8)]), SHARED)
    smallest = tuner.best("sram")
    image = read_image(smallest.file)
    initialiser = image.model.subgraphs[1].operators
    assert initialiser[0] in image.streams
    homes = {image.offsets[tensor] for tensor in image.model.main.tensors if tensor.is_variable}
    assert {image.offsets[tensor] for each in initialiser for tensor in each.outputs} == homes
    assert smallest.score.footprint.arena_bytes < stock(tuner, optimise="Size").footprint.arena_bytes


def test_with_a_dedicated_cache_the_arena_is_about_the_input():
    tuner = Tuner(mobilenet(), "ethos-u85-256")
    (source,) = tuner.lowered.build.image.model.main.inputs
    assert tuner.best("sram").score.footprint.arena_bytes < 1.01 * source.nbytes
