"""Tune a group of models under one pair of limits. The tune job of each of them waits for this one."""

from farm.spec.jobs import Failure, JobFailedError
from farm.spec.request import ModelArgs
from workers.jobs.context import Job
from workers.jobs.tune import SubJobs
from workers.jobs.tune_stages import GroupArgs, put_value
from workers.pipeline.tune.together.group import tune_together


def run(job: Job, args: GroupArgs) -> list[str]:
    """The blob of each model's Build."""
    target, options = args.target, args.options
    try:
        stages = [SubJobs(job, ModelArgs(model, target, options), None) for model in options.together]
    except JobFailedError as error:  # that model's own tune has failed already, with the plain message
        message = f"A model that this one is tuned together with has failed. {error}"
        raise JobFailedError(Failure(error.failure.cause, message)) from None
    return [put_value(job, build) for build in tune_together(stages, target, options)]
