"""Compile a model with Vela's schedule."""

from farm.spec.options import BuildOptions
from farm.spec.request import ModelArgs
from workers.jobs.context import Job
from workers.pipeline.build import build


def run(job: Job, args: ModelArgs[BuildOptions]) -> None:
    job.keep(build(job.blob(args.model), args.target, args.options), args.model, args.target)
