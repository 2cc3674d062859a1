"""Find what a compiled file needs and costs."""

from msgspec import Struct

from farm.spec.inspection import Inspection
from farm.spec.target import Target
from workers.jobs.context import Job
from workers.pipeline.inspection import inspect


class InspectArgs(Struct, frozen=True):
    model: str
    target: Target


def run(job: Job, args: InspectArgs) -> Inspection:
    return inspect(job.blob(args.model), args.target)
