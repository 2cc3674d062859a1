"""Tune a group of models under one pair of limits. The tune job of each of them waits for this one."""

from collections.abc import Sequence
from typing import TypeVar

from farm.spec.jobs import REPEATABLE_CAUSES, Failure, JobFailedError
from farm.spec.request import ModelArgs
from workers.jobs.context import Job
from workers.jobs.tune import SubJobs
from workers.jobs.tune_stages import GroupArgs, put_value
from workers.pipeline.cascade.front import Point
from workers.pipeline.tune.candidates import Score
from workers.pipeline.tune.policy import Entry
from workers.pipeline.tune.together.group import tune_together

T = TypeVar("T")


class _StrictSubJobs(SubJobs):
    """An accident, such as a timeout, ends the group's job.

    An answer that made do with other candidates would not be remembered, so the next model's tune could get
    another, and the two builds would overwrite each other.
    """

    def search(self) -> Sequence[Point] | Exception:
        return _unless_accident(super().search())

    def scores(self, entries: Sequence[Entry]) -> list[Score | Exception]:
        return [*map(_unless_accident, super().scores(entries))]


def _unless_accident(outcome: T) -> T:
    if isinstance(outcome, JobFailedError) and outcome.failure.cause not in REPEATABLE_CAUSES:
        raise outcome
    return outcome


def run(job: Job, args: GroupArgs) -> list[str]:
    """The blob of each model's Build."""
    target, options = args.target, args.options
    try:
        stages = [_StrictSubJobs(job, ModelArgs(model, target, options), None) for model in options.together]
    except JobFailedError as error:  # that model's own tune has failed already, with the plain message
        message = f"A model that this one is tuned together with has failed. {error}"
        raise JobFailedError(Failure(error.failure.cause, message)) from None
    return [put_value(job, build) for build in tune_together(stages, target, options)]
