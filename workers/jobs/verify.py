"""Check a compiled file against its source model."""

from farm.spec.errors import UsageError
from farm.spec.request import VerifyArgs
from farm.spec.verdict import Verdict
from workers.jobs.context import Job
from workers.pipeline.verify.verdict import verify


def run(job: Job, args: VerifyArgs) -> Verdict | str:
    """A string says what is wrong with the user's samples, which is no fault of the model or the file."""
    inputs = args.options
    samples = [(name, job.blob(blob)) for name, blob in inputs.samples]
    try:
        return verify(job.blob(inputs.file), job.blob(args.model), inputs.options, samples)
    except UsageError as error:
        return str(error)
