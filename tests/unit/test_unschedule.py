"""From streams with any schedule back to a lowering."""

import dataclasses
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from examples.builder import ModelBuilder
from examples.models import keyword_spotter
from farm.spec.errors import ModelError
from farm.spec.options import TuneOptions, VelaOptions
from farm.targets import builtin_target
from tests.support.builds import FAMILIES, PERFORMANCE, SIZE, example, lowering, stock
from tests.support.random_graphs import random_model
from tests.support.stateful_models import accumulators
from tests.support.tuning import Tuner
from workers.npu.commands import Kernel, Storage, Wait
from workers.pipeline.formats.images import read_image
from workers.pipeline.ir.unschedule import merge
from workers.pipeline.ir.unschedule.image import with_commands
from workers.pipeline.tune.in_process import InProcess, tune_in_process
from workers.pipeline.tune.lowering import lower
from workers.pipeline.verify.hazards import overwritten_inputs
from workers.pipeline.verify.original import verify_against_original

U55 = "ethos-u55-128"
FLIPS = 40


def lifted(file, target=U55):
    lowered = lower(file, builtin_target(target))
    assert lowered.refusal is None, lowered.refusal
    return lowered


def shapes(image):
    return [(kernel.kind, kernel.shape, kernel.window) for kernel in image.kernels]


@pytest.mark.parametrize("target", FAMILIES)
@pytest.mark.parametrize("name", ["resnet", "mobilenet", "segmenter"])
@pytest.mark.parametrize("options", [PERFORMANCE, SIZE, VelaOptions(arena_cache_size=8192)])
def test_stock_builds_return_to_the_kernels_of_the_lowering(name, target, options):
    image = lifted(stock(name, target, options), target).build.image
    assert shapes(image) == shapes(read_image(lowering(name, target)))


@pytest.mark.parametrize("target", FAMILIES)
@pytest.mark.parametrize("seed", range(6))
def test_random_networks_lift_from_velas_schedule(seed, target):
    file = stock(random_model(seed), target, SIZE)
    image = lifted(file, target).build.image
    assert len(image.kernels) <= len(read_image(file).kernels)
    assert not any(kernel.ofm.storage is Storage.CHAINED for kernel in image.kernels)


def test_our_own_schedules_lift_too():
    tuned = Tuner(example("resnet")).best("sram").file
    assert len(lifted(tuned).build.image.kernels) == len(read_image(lowering("resnet")).kernels)


def test_state_keeps_its_place():
    file = stock(accumulators())
    tuned = tune_in_process(file, builtin_target(U55), TuneOptions(goal="sram"))
    assert lifted(file).original.origins
    assert not verify_against_original(read_image(tuned.artifact), read_image(file), U55).failed


def with_a_repeated_edge():
    """Vela 3 resizes through tiles that repeat the first row and column of a tensor."""
    net = ModelBuilder()
    image = read_image(
        lowering(net.build(net.depthwise(net.conv(net.input((1, 9, 9, 8)), 24), 2, padding="VALID")))
    )
    ((operator, stream),) = image.streams.items()
    *commands, last = (each for each in stream.commands if not isinstance(each, Wait))
    assert isinstance(last, Kernel)
    tiles = replace(last.ifm, bases=(last.ifm.bases[0],) * 4, height0=1, height1=1, width0=1)
    commands.append(replace(last, ifm=tiles, blockdep=0))
    tiled = with_commands(image, {operator: commands}, bytes(stream.constants), {}, stream.scratch.nbytes)
    offsets = image.offsets | tiled.offsets
    return image.container.write(dataclasses.replace(tiled, offsets=offsets))


def test_column_tiles_become_copies():
    lowered = lifted(with_a_repeated_edge())
    assert len(lowered.original.added) == 4
    assert all(len(view.tiles()) == 1 for kernel in lowered.build.image.kernels for view in kernel.inputs)


def test_a_wrong_merge_leaves_the_file_as_it_is(monkeypatch):
    extended = merge._extended

    def forgetting_a_limit(*arguments):
        kernel = extended(*arguments)
        activation = replace(kernel.arithmetic.activation, limits=(-128, 0))
        return replace(kernel, arithmetic=replace(kernel.arithmetic, activation=activation))

    monkeypatch.setattr(merge, "_extended", forgetting_a_limit)
    file = stock("resnet", U55, SIZE)
    tuned = tune_in_process(file, builtin_target(U55), TuneOptions())
    assert tuned.artifact == file
    assert any("not shown to equal it" in note for note in tuned.facts.notes)
    assert tuned.facts.layers


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_first_layer_that_the_size_build_left_dense_is_sparse_again(dtype):
    target, model = "ethos-u85-256", keyword_spotter(dtype=dtype)
    file = stock(model, target, SIZE)
    images = (
        read_image(file),
        lifted(file, target).build.image,
        read_image(lowering(model, target)),
    )
    assert [image.kernels[0].weight_format.sparse for image in images] == [False, True, True]


def test_each_input_that_the_original_leaves_intact_stays_so():
    net = ModelBuilder()
    late, early = net.input((1, 16, 16, 16)), net.input((1, 16, 16, 16))
    x = net.conv(net.conv(net.conv(early, 16, 3), 16, 3), 16, 3)
    file = stock(net.build(net.mean(net.add(x, late)), late))
    tuned = tune_in_process(file, builtin_target(U55), TuneOptions(goal="sram"))
    assert lifted(file).original.kept_inputs == (0,)
    assert tuned.facts.scheduled_by == "farm"
    assert overwritten_inputs(read_image(tuned.artifact)) == {1}


@pytest.mark.parametrize("target", [U55, "ethos-u85-256"])
def test_a_damaged_stream_is_lifted_or_refused_with_a_reason(target):
    file, rng = stock("resnet", target, SIZE), np.random.default_rng(0)
    (stream,) = read_image(file).streams.values()
    start, outcomes = file.index(bytes(stream.driver_data)), Counter()
    for _ in range(FLIPS):
        damaged = bytearray(file)
        damaged[start + rng.integers(len(stream.driver_data))] ^= 1 << rng.integers(8)
        try:
            stages = InProcess(bytes(damaged), builtin_target(target), TuneOptions())
            stages.check(PERFORMANCE)
            outcomes["kept" if stages.lowered.refusal else "lifted"] += 1
        except ModelError:
            outcomes["refused"] += 1
    assert outcomes.keys() == {"kept", "lifted", "refused"}
