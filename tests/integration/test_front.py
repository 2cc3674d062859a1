"""The promises about SRAM: more of it is never slower, listed points are exact, and the default is Vela's."""

import random
from functools import cache

import pytest

from examples.models import keyword_spotter, resnet
from farm.spec.options import Limits, TuneOptions, VelaOptions
from farm.targets import builtin_target
from tests.support.random_graphs import random_model
from workers.pipeline.tune.in_process import InProcess
from workers.pipeline.tune.policy import tune

TARGETS = ("ethos-u55-128", "ethos-u65-256", "ethos-u85-256", "ethos-u55-128+Sram_Only")


def tuner(model, name):
    """Requests share the search, the builds and their checks, as they do in a store."""
    target = builtin_target(name)
    stages = InProcess(model, target, TuneOptions())
    stages.check = cache(stages.check)

    def facts(sram=None, **options):
        return tune(lambda _: stages, target, TuneOptions(Limits(sram), **options)).facts

    return facts, stages.candidate(VelaOptions()).score


@pytest.mark.parametrize("seed", range(8))
def test_listed_points_are_exact_and_more_sram_is_never_slower(seed):
    facts, default = tuner(random_model(seed), TARGETS[seed % len(TARGETS)])
    first = facts()
    assert first.footprint.sram_bytes <= default.footprint.sram_bytes
    ours = [point for point in first.front if point.scheduled_by == "farm"]
    assert ours
    for point in ours:
        asked = facts(point.sram_bytes + first.reserve_bytes)
        figures = asked.footprint.sram_bytes, asked.footprint.arena_bytes, asked.cycles, asked.scheduled_by
        assert figures == (point.sram_bytes, point.arena_bytes, point.cycles, "farm")
        assert [each for each in asked.front if each.scheduled_by == "farm"] == ours
    least, generator = ours[0].sram_bytes, random.Random(seed)
    sizes = {max(point.sram_bytes - step, least) for point in first.front for step in (0, 1)}
    sizes |= {generator.randint(least, 2 * max(sizes)) for _ in range(6)}
    cycles = [facts(size + first.reserve_bytes).cycles for size in sorted(sizes)]
    assert cycles == sorted(cycles, reverse=True)


@pytest.mark.parametrize("model", [resnet, keyword_spotter])
def test_only_a_limit_or_resident_weights_spend_more_than_velas_default(model):
    facts, default = tuner(model(), "himax-we2")
    size = default.footprint.sram_bytes
    assert facts().footprint.sram_bytes <= size
    assert facts().cycles <= default.cycles
    assert facts(resident_weights=True).footprint.sram_bytes > size
