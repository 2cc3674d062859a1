"""Models that take turns in one arena."""

import itertools
import random
import shlex
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from examples.models import autoencoder, keyword_spotter, resnet
from farm import Farm
from farm.report import reproduce
from farm.spec.errors import NoFitError, UsageError
from farm.spec.options import Limits, TuneOptions
from farm.spec.request import Model
from farm.sweep.manifest import read_manifest
from farm.targets import named_target
from tests.support import toy_jobs
from tests.support.cluster import farm_json
from tests.support.firmware import STRICT, run
from tests.support.stateful_models import accumulators, counted_loop, ends_on_cpu
from tests.support.sweeps import program
from workers.jobs import KINDS
from workers.pipeline.execute.device import Device
from workers.pipeline.execute.samples import TensorSpec, random_sample
from workers.pipeline.formats.images import read_image
from workers.pipeline.image import Berth
from workers.pipeline.tune.in_process import InProcess
from workers.pipeline.tune.policy import tune
from workers.pipeline.tune.together.choice import Claim, best_combination
from workers.pipeline.tune.together.group import tune_together
from workers.pipeline.verify.resident import berth_hazards

HIMAX = "himax-we2"


@cache
def stages(make, target):
    return InProcess(make(), named_target(target).target, TuneOptions())


def together(makers, target=HIMAX, sram=None, flash=None, **options):
    options = TuneOptions(Limits(sram, flash), **options)
    builds = tune_together([stages(each, target) for each in makers], named_target(target).target, options)
    assert not any("withheld" in note for each in builds for note in each.facts.notes)
    [shared] = {each.facts.shared_sram_bytes for each in builds}
    assert sram is None or shared <= sram
    assert flash is None or sum(each.facts.footprint.flash_bytes for each in builds) <= flash
    return builds


def alone(make, sram, **options):
    options = TuneOptions(Limits(sram), **options)
    return tune(lambda _: stages(make, HIMAX), named_target(HIMAX).target, options).facts


def total_cycles(builds):
    return sum(each.facts.cycles for each in builds)


def assert_take_turns(builds):
    """In one memory, each model gives what it gives with a memory to itself."""
    images = [read_image(each.artifact) for each in builds]
    apart, sharing = [*map(Device, images)], [*map(Device, images)]
    memory = np.full(max(len(each.arena.memory) for each in sharing), 0xA5, np.uint8)
    for device in sharing:
        for tensor, at in device.image.offsets.items():
            if tensor.is_variable:
                memory[at : at + tensor.nbytes] = device.arena.bytes_of(tensor)
    for turn, (own, shared) in itertools.product(range(3), zip(apart, sharing, strict=True)):
        sample = random_sample([*map(TensorSpec.of, own.image.model.main.inputs)], turn)
        part = memory[: len(shared.arena.memory)]
        shared.arena.memory[:] = part
        assert all(map(np.array_equal, own.invoke(sample), shared.invoke(sample)))
        part[:] = shared.arena.memory


def test_each_model_has_all_of_the_arena_in_its_turn():
    builds = together([resnet, keyword_spotter], sram=32 << 10)
    reserves = sum(each.facts.reserve_bytes for each in builds)
    assert (
        builds[0].facts.shared_sram_bytes
        - reserves
        - max(each.facts.footprint.arena_bytes for each in builds)
        < 32
    )
    for make, build in zip((resnet, keyword_spotter), builds, strict=True):
        assert (
            build.facts.cycles <= 1.02 * alone(make, (32 << 10) - reserves + build.facts.reserve_bytes).cycles
        )


@pytest.mark.parametrize("sram", [48 << 10, 96 << 10, 1 << 20])
def test_resident_weights_are_shared_out_better_than_by_halves(sram):
    makers = keyword_spotter, autoencoder
    builds = together(makers, sram=sram, resident_weights=True)
    assert any(each.facts.footprint.resident_bytes for each in builds)
    assert total_cycles(builds) < total_cycles(together(makers, sram=sram))
    assert total_cycles(builds) <= 1.02 * sum(
        alone(each, sram // 2, resident_weights=True).cycles for each in makers
    )
    assert_take_turns(builds)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("alif-e8", {}),
        ("alif-e8", {"resident_weights": True}),
        ("alif-e8", {"scheduler": "vela"}),
        ("ethos-u85-256", {}),
        ("ethos-u65-256+Shared_Sram", {"resident_weights": True}),
        ("ethos-u55-128+Sram_Only", {"goal": "sram"}),
    ],
)
def test_state_lasts_from_turn_to_turn(target, options):
    assert_take_turns(together([accumulators, ends_on_cpu, counted_loop], target, 128 << 10, **options))


def test_builds_that_were_tuned_apart_spoil_each_other():
    options = TuneOptions(resident_weights=True)
    target = named_target(HIMAX).target
    builds = [
        tune(lambda _, make=make: stages(make, HIMAX), target, options) for make in (ends_on_cpu, autoencoder)
    ]
    with pytest.raises(Exception, match=r"assert|weight"):
        assert_take_turns(builds)
    image = read_image(builds[0].artifact)
    start = image.offsets[image.resident]
    end = start + image.resident.nbytes
    assert not [*berth_hazards(image, Berth(start, start, end, end))]
    hazards = " ".join(berth_hazards(image, Berth(start, end, end + 16, end + 16)))
    assert all(words in hazards for words in ("writes in another", "may overwrite it", "scratch buffer"))


def test_the_size_that_a_refusal_names_is_enough():
    makers = resnet, keyword_spotter
    least = together(makers, goal="sram")[0].facts.shared_sram_bytes
    with pytest.raises(NoFitError, match=f"need {least:,}"):
        together(makers, sram=least - 32)
    together(makers, sram=least)


def test_one_flash_limit_bounds_them_all():
    makers = resnet, keyword_spotter
    roomy = sum(each.facts.footprint.flash_bytes for each in together(makers, goal="sram"))
    together(makers, flash=roomy - 1024, goal="sram")
    with pytest.raises(NoFitError, match="of flash"):
        together(makers, flash=roomy // 2)


@pytest.mark.parametrize("seed", range(20))
def test_the_combination_is_the_best_there_is(seed):
    rng, target = random.Random(seed), named_target(HIMAX).target
    menus = [[Claim(*(32 * rng.randrange(9) for _ in range(6))) for _ in range(5)] for _ in range(3)]
    limits = Limits(rng.randrange(600, 1400), rng.choice([None, 400]))
    every = [first.beside(second).beside(third) for first, second, third in itertools.product(*menus)]
    best = best_combination(menus, target, limits, "cycles").claim
    assert (best.shortfall(target, limits), best.cycles) == min(
        (each.shortfall(target, limits), each.cycles) for each in every
    )


FIRMWARE = r"""
#include "a_b_together.h"
#include <cstdio>

namespace tflite {
class MicroOpResolver {
public:
    int added = 0;
    int AddEthosU() { return added++, 0; }
    int AddCallOnce() { return added++, 0; }
    int AddDequantize() { return added++, 0; }
    bool FindOp(const char *) { return true; }
};
class MicroAllocator {
public:
    static MicroAllocator *Create(uint8_t *arena, size_t size) {
        return printf("%zu ", size), new (arena) MicroAllocator;
    }
};
class MicroResourceVariables {
public:
    static MicroResourceVariables *Create(MicroAllocator *, int) { return nullptr; }
};
class MicroInterpreter {
public:
    const uint8_t *model;
    MicroInterpreter(const Model *model, const MicroOpResolver &, MicroAllocator *, void *)
        : model((const uint8_t *)model) {}
    int AllocateTensors() { return printf("allocate "), 0; }
    int Reset() { return printf("reset "), 0; }
};
}

int main() {
    alignas(A_B_TOGETHER_ALIGNMENT) static uint8_t arena[A_B_TOGETHER_ARENA_SIZE];
    tflite::MicroOpResolver resolver;
    a_b_together_runner<> runner(
        (const tflite::Model *)a_model, (const tflite::Model *)b_model, resolver, arena, sizeof arena);
    return !(a_b_together_add_operators(resolver) && resolver.added == A_B_TOGETHER_OPERATOR_COUNT
        && runner.reset() && runner.b_interpreter().model == b_model
        && !a_b_together_check_setup(6, arena, sizeof arena, 0)
        && a_b_together_check_setup(6, arena, A_ARENA_SIZE, 0));
}
"""
MANIFEST = f"""
models = ["*.tflite"]
targets = ["{HIMAX}"]
[groups.pair]
models = ["a", "b"]
sram = "40KiB"
resident_weights = true
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.tflite").write_bytes(autoencoder())
    Path("b.tflite").write_bytes(ends_on_cpu())


@pytest.mark.usefixtures("folder")
def test_from_the_command_to_one_header():
    flags = "-t", HIMAX, "--sram", "40KiB", "--together", "--resident-weights"
    a, b = farm_json("tune", "a.tflite", "b.tflite", *flags)
    assert a["shared_sram_bytes"] == b["shared_sram_bytes"] <= 40 << 10
    Path("zoo.toml").write_text(MANIFEST)
    with Farm() as farm:
        assert [(each.cached, each.artifact) for each in farm.sweep("zoo.toml")] == [
            (True, a["artifact"]),
            (True, b["artifact"]),
        ]
        *_, group = farm.get(b["artifact"], format="c", output="c")
        _, again = reproduce.commands(farm.show(a["artifact"]))
        farm.get(a["artifact"], format="source", output=a["artifact"][:10])
    assert [each["artifact"] for each in farm_json(*shlex.split(again)[1:])] == [a["artifact"], b["artifact"]]

    assert (group.files, group.arena_size) == ((f"c/{HIMAX}/a_b_together.h",), a["shared_sram_bytes"])
    Path("main.cpp").write_text(FIRMWARE)
    run(
        program("g++"),
        "-std=c++11",
        *STRICT,
        f"-Ic/{HIMAX}",
        "main.cpp",
        *Path("c").glob("*/*.c"),
        "-o",
        "firmware",
    )
    assert run("./firmware").decode() == f"{group.arena_size} allocate allocate reset reset "


@pytest.mark.usefixtures("folder")
def test_a_bad_model_fails_its_group_and_a_bad_group_is_refused():
    with Farm(concurrency=1) as farm:
        for bad in ("missing.tflite", Model("bad", b"not a model at all")):
            results = farm.tune(["a.tflite", bad], HIMAX, together=True)
            assert [(each.status, "together" in each.error) for each in results] == [
                ("failed", True),
                ("failed", False),
            ]
        for models, message in [
            (["a.tflite"], "2 to 8"),
            (["a.tflite", Model("twin", autoencoder())], "same file"),
        ]:
            with pytest.raises(UsageError, match=message):
                farm.tune(models, HIMAX, together=True)


@pytest.mark.usefixtures("folder")
def test_an_accident_fails_the_group_rather_than_give_its_models_different_answers(monkeypatch):
    monkeypatch.setitem(KINDS, "codegen", toy_jobs.KINDS["toy"])  # which cannot read its arguments
    with Farm(concurrency=1) as farm:
        assert [each.status for each in farm.tune(".", HIMAX, together=True)] == ["failed"] * 2


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ('[groups.other]\nmodels = ["a", "b"]', "in the group pair too"),
        ('[groups.other]\nmodels = ["c"]', "'c'"),
        ("[overrides.a]\nint_io = true", "different settings"),
        ('mode = "build"', "needs mode"),
    ],
)
def test_a_mistake_in_a_manifests_group_is_named(addition, message):
    Path("zoo.toml").write_text(MANIFEST + addition)
    with pytest.raises(UsageError, match=message):
        read_manifest(Path("zoo.toml"))
