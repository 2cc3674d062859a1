"""Our own schedules: each is checked for hazards, and against Vela's lowering in the simulator."""

import dataclasses
import random
from functools import cache

import pytest
from msgspec.structs import replace

from examples.builder import ModelBuilder
from examples.models import keyword_spotter, mobilenet, resnet, segmenter
from farm.spec.options import VelaOptions
from farm.targets import builtin_target
from tests.support.checks import overwrites_input
from tests.support.random_graphs import random_model
from tests.support.tuning import Tuner
from workers.npu.commands import Dma, Kernel
from workers.pipeline.formats.images import read_image
from workers.pipeline.tune.candidates import vela_candidate

SIZES = ("u55-32", "u55-64", "u55-128", "u55-256", "u65-256", "u65-512")
TARGETS = [builtin_target(f"ethos-{size}") for size in SIZES]
SRAM_ONLY = replace(TARGETS[2], const_port=0)
SHARED_U65 = replace(TARGETS[5], arena_port=0, cache_size=None)
TARGETS += [SRAM_ONLY, SHARED_U65]


@cache
def tuner_of(make):
    return Tuner(make())


def stock(tuner, **options):
    return vela_candidate(tuner.lowered.prepared, tuner.target, VelaOptions(**options)).score


def commands_of(candidate):
    return [command for stream in read_image(candidate.file).streams.values() for command in stream.commands]


@pytest.mark.parametrize("seed", [*range(40), 422])
def test_random_graphs_stay_exact_and_within_random_budgets(seed):
    draw, target = random.Random(seed), TARGETS[seed % len(TARGETS)]
    tuner = Tuner(random_model(seed), target, keep_input=draw.random() < 0.2)
    least = tuner.best("sram").score.footprint.sram_bytes
    budget = int(least * draw.uniform(0.05 if target.has_dedicated_cache else 1, 2.2))
    sizes = [tuner.checked(each).score.footprint.sram_bytes for each in tuner.candidates(sram=budget)]
    # Where commands lie in SRAM, some candidates are made on the chance that they come out short.
    assert (min if target is SRAM_ONLY else max)(sizes) <= budget


@pytest.mark.parametrize("make", [resnet, keyword_spotter, mobilenet])
def test_the_smallest_is_well_below_velas_and_velas_memory_buys_speed(make):
    tuner = tuner_of(make)
    size = stock(tuner, optimise="Size")
    assert tuner.best("sram").score.footprint.sram_bytes * 1.4 < size.footprint.sram_bytes
    assert tuner.best(sram=size.footprint.sram_bytes).score.cycles < size.cycles


def test_a_cascade_crosses_a_residual_branch_through_rolling_buffers():
    smallest = tuner_of(resnet).best("sram")
    first_block = smallest.layers[:4]
    assert [layer.operator for layer in first_block] == ["CONV_2D"] * 3 + ["ADD"]
    assert {layer.cascade for layer in first_block} == {1}
    kernels = [command for command in commands_of(smallest) if isinstance(command, Kernel)]
    wrapping = [view for kernel in kernels for view in (*kernel.inputs, kernel.ofm) if len(view.tiles()) > 1]
    assert wrapping
    assert all(view.bricked for view in wrapping)


def test_outputs_overwrite_inputs_in_alternating_directions():
    smallest = tuner_of(keyword_spotter).best("sram")
    assert smallest.score.footprint.sram_bytes < 1.1 * 25 * 5 * 64
    first_rows = {}
    for origin in smallest.origins:
        first_rows.setdefault(origin.kernel, origin.row)
    assert {first_rows[kernel] == 0 for kernel in range(1, 9)} == {True, False}


def test_weights_are_fetched_several_operators_ahead():
    quickest = tuner_of(mobilenet).best()
    commands = [each for each in commands_of(quickest) if isinstance(each, Dma | Kernel)]

    def kernels_until_used(index, dma):
        kernels = [each for each in commands[index:] if isinstance(each, Kernel)]
        return next(
            n
            for n, each in enumerate(kernels)
            if each.scales[:1] and each.scales[0][:2] == (1, dma.destination.address)
        )

    copies = [
        each for each in enumerate(commands) if isinstance(each[1], Dma) and each[1].destination.region == 1
    ]
    assert max(kernels_until_used(*each) for each in copies) > 3
    assert quickest.score.cycles < stock(tuner_of(mobilenet)).cycles


def test_weights_that_many_steps_use_are_stored_and_copied_once():
    net = ModelBuilder(0)
    x = net.fully_connected(net.fully_connected(net.input((1, 128)), 128), 128)
    for operator in net.model(x).main.operators * 7:
        x, source = net.tensor("step", net.real[x], "int8", operator.outputs[0].quantization), x
        net.append(dataclasses.replace(operator, inputs=[source, *operator.inputs[1:]], outputs=[x]))
    tuner = Tuner(net.build(x))
    quickest, vela = tuner.best(sram=40 << 10), stock(tuner)
    assert sum(isinstance(each, Dma) for each in commands_of(quickest)) == 2
    assert quickest.score.cycles * 2 < vela.cycles
    assert quickest.score.footprint.flash_bytes < 1.05 * vela.footprint.flash_bytes


def test_the_input_survives_only_on_request():
    assert overwrites_input(tuner_of(mobilenet).best("sram").file)
    assert not overwrites_input(Tuner(mobilenet(), keep_input=True).best("sram").file)


def test_one_allocation_covers_cpu_operators_and_several_streams():
    tuner = tuner_of(segmenter)
    smallest = tuner.best("sram")
    assert len(read_image(smallest.file).streams) == 2
    assert smallest.score.footprint.arena_bytes < stock(tuner, optimise="Size").footprint.arena_bytes


def test_the_search_is_deterministic():
    again = Tuner(resnet())
    assert again.front == tuner_of(resnet).front
    assert again.best(sram=24 << 10).file == tuner_of(resnet).best(sram=24 << 10).file
