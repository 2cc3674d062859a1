"""Find where each operator of a model runs."""

from farm.spec.partition import Partition
from farm.spec.request import CheckOptions, ModelArgs
from workers.jobs.context import Job
from workers.pipeline.build import check


def run(job: Job, args: ModelArgs[CheckOptions]) -> Partition:
    return check(job.blob(args.model), args.target, args.options.vela, args.options.int_io)
