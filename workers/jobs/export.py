"""Describe a compiled file for firmware."""

from msgspec.structs import replace

from farm.spec.export import Exported, ExportOptions
from farm.spec.request import ModelArgs
from workers.jobs.context import Job
from workers.pipeline.export.interface import describe, refuse_if_not_for_micro, refuse_if_not_for_runner
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.raw import raw_format


def run(job: Job, args: ModelArgs[ExportOptions]) -> Exported:
    image = read_image(job.blob(args.options.file))
    if not args.options.raw:
        refuse_if_not_for_micro(image)
    exported = describe(image, args.options.self_test)
    return replace(exported, raw=job.put(raw_format(image))) if args.options.raw else exported


def run_self_test(job: Job, args: str) -> Exported:
    """What a device is to be given, and must give back, for the file in this blob."""
    image = read_image(job.blob(args))
    refuse_if_not_for_runner(image)
    return describe(image, self_test=True)
