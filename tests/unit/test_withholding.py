"""A tune whose best builds fail a check. Its stages are real, and run in this process."""

from pkgutil import resolve_name

import msgspec
import pytest
from msgspec.structs import replace

from examples.models import keyword_spotter
from farm.spec.build import Check
from farm.spec.errors import ModelError
from farm.spec.jobs import Outcome, sha256
from farm.spec.options import TuneOptions
from farm.spec.request import ModelArgs
from farm.targets import builtin_target
from workers.jobs import KINDS, tune
from workers.jobs.context import Job


class FailingChecks(Job):
    """Turns the verdicts on its first few candidates into failures."""

    def __init__(self, failures):
        super().__init__(None, {})
        self.failures = failures

    def blob(self, blob):
        return next(data for data in self.products.blobs if sha256(data) == blob)

    def block_records(self, signatures, record_type):
        return [None] * len(signatures)

    def gather(self, calls):
        return [Outcome(msgspec.json.encode(self._result(call))) for call in calls]

    def _result(self, call):
        result = resolve_name(KINDS[call.kind])(self, call.args)
        if call.kind == "check-candidate":
            self.failures -= 1
            if self.failures >= 0:
                return replace(
                    result, checks=replace(result.checks, hazards=Check("fail", "A seeded fault."))
                )
        return result


def tuned(failures, target):
    job = FailingChecks(failures)
    tune.run(job, ModelArgs(job.put(keyword_spotter()), builtin_target(target), TuneOptions()))
    return job.products.kept.build.facts


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-256"])
def test_the_next_best_build_takes_the_place_of_one_that_fails(target):
    ranked = [tuned(failures, target) for failures in range(3)]
    assert [sum("withheld" in note for note in facts.notes) for facts in ranked] == [0, 1, 2]
    assert all(facts.checks.hazards.result == "pass" for facts in ranked)
    assert ranked[0].cycles <= ranked[1].cycles <= ranked[2].cycles


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-256"])
def test_nothing_is_handed_out_if_every_build_fails(target):
    with pytest.raises(ModelError, match=r"all are withheld\. A seeded fault"):
        tuned(100, target)
