"""Compile a model with Vela's schedule."""

from functools import partial

import msgspec

from farm.spec.build import Build
from farm.spec.options import BuildOptions
from farm.spec.request import ModelArgs
from workers.jobs.context import Job
from workers.jobs.evaluate import scored
from workers.jobs.measure import FarmBench
from workers.pipeline.build import build


def run(job: Job, args: ModelArgs[BuildOptions]) -> None:
    compile_model = partial(build, job.blob(args.model), args.target, args.options)
    if args.options.measure or args.options.data:
        # The job is replayed while it waits for the device or the score, and must not compile each time.
        blob = job.once("build", str, lambda: job.put(msgspec.msgpack.encode(compile_model())))
        job.gather([])  # stores the blob
        built = msgspec.msgpack.decode(job.blob(blob), type=Build)
    else:
        built = compile_model()
    runs = FarmBench(job, args.target).run([built]) if args.options.measure else []
    built = scored(job, built, args.model, args.options.data)
    job.report(*(sample.finding for sample in runs if sample.difference))
    job.keep(built, args.model, args.target)
