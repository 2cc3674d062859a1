"""The policy of a tune whose best builds fail a check. Its stages are real, and run in this process."""

from functools import cache

import pytest
from msgspec.structs import replace

from examples.models import keyword_spotter
from farm.spec.build import Check
from farm.spec.errors import ModelError
from farm.spec.options import TuneOptions, VelaOptions
from farm.targets import builtin_target
from workers.pipeline.tune.in_process import InProcess
from workers.pipeline.tune.policy import tune

TARGETS = ["ethos-u55-128", "ethos-u85-256"]


class FailingChecks(InProcess):
    """Turns the verdicts on its first few candidates into failures."""

    failures = 0

    def check(self, entry):
        checked = super().check(entry)
        self.failures -= 1
        if self.failures < 0:
            return checked
        return replace(checked, checks=replace(checked.checks, hazards=Check("fail", "A seeded fault.")))


@cache
def stages(target, repair_under):
    return FailingChecks(keyword_spotter(), builtin_target(target), TuneOptions(), repair_under)


def tuned(target, failures, failures_after_repairs=0):
    stages(target, None).failures = failures
    stages(target, VelaOptions()).failures = failures_after_repairs
    return tune(lambda under: stages(target, under), builtin_target(target), TuneOptions()).facts


@pytest.mark.parametrize("target", TARGETS)
def test_the_next_best_build_takes_the_place_of_one_that_fails(target):
    ranked = [tuned(target, failures) for failures in range(3)]
    assert [sum("withheld" in note for note in facts.notes) for facts in ranked] == [0, 1, 2]
    assert all(facts.checks.hazards.result == "pass" for facts in ranked)
    assert ranked[0].cycles <= ranked[1].cycles <= ranked[2].cycles


def test_repairs_are_searched_for_again_when_every_build_fails():
    assert tuned(TARGETS[0], 100) == tuned(TARGETS[0], 0)


@pytest.mark.parametrize("target", TARGETS)
def test_nothing_is_handed_out_if_every_build_fails(target):
    with pytest.raises(ModelError, match=r"all are withheld\. A seeded fault"):
        tuned(target, 100, 100)
