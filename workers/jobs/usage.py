"""Add up the work and the traffic of a compiled file."""

from farm.spec.request import ModelArgs
from farm.spec.usage import Usage, UsageOptions
from workers.jobs.context import Job
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.tune.usage import usage_of


def run(job: Job, args: ModelArgs[UsageOptions]) -> Usage:
    return usage_of(read_image(job.blob(args.options.file)), read_model(job.blob(args.model)), args.target)
