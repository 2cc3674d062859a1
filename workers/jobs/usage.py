"""Add up the work and the traffic of a compiled file."""

from farm.spec.file_kinds import kind_of
from farm.spec.request import ModelArgs
from farm.spec.usage import Usage, UsageOptions
from workers.jobs.context import Job
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tosa.read import read_tosa
from workers.pipeline.graph.model import Model
from workers.pipeline.tune.usage import usage_of


def run(job: Job, args: ModelArgs[UsageOptions]) -> Usage:
    source = job.blob(args.model)
    model = Model([read_tosa(source).graph]) if kind_of(source) == "tosa" else read_model(source)
    return usage_of(read_image(job.blob(args.options.file)), model, args.target)
