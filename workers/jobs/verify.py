"""Check a compiled file against its source model."""

from farm.spec.request import VerifyArgs
from farm.spec.verdict import Verdict
from workers.jobs.context import Job
from workers.pipeline.verify.verdict import verify


def run(job: Job, args: VerifyArgs) -> Verdict:
    inputs = args.options
    samples = [(name, job.blob(blob)) for name, blob in inputs.samples]
    return verify(job.blob(inputs.file), job.blob(args.model), inputs.options, samples)
