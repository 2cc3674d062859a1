"""Check a compiled file against its source model."""

from farm.spec.errors import UsageError
from farm.spec.file_kinds import kind_of
from farm.spec.jobs import Failure, JobFailedError
from farm.spec.request import VerifyArgs
from farm.spec.verdict import Finding, Verdict
from workers.jobs.context import Job
from workers.pipeline.formats.images import is_compiled, read_image
from workers.pipeline.formats.tosa.read import read_tosa
from workers.pipeline.verify.delegates import verify_against_tosa
from workers.pipeline.verify.original import verify_against_original
from workers.pipeline.verify.verdict import verify


def run(job: Job, args: VerifyArgs) -> Verdict:
    inputs, options = args.options, args.options.options
    samples = [(name, job.blob(blob)) for name, blob in inputs.samples]
    file, source = job.blob(inputs.file), job.blob(args.model)
    image = read_image(file)
    try:
        if kind_of(source) == "tosa":
            graphs = [read_tosa(each) for each in dict.fromkeys([source, *map(job.blob, inputs.more_graphs)])]
            verdict = verify_against_tosa(image, graphs, options.accelerator, options, samples)
        elif kind_of(file) != "tflite" and kind_of(source) not in (None, kind_of(file)):
            raise UsageError(
                "A .pte or a raw file is checked against its TOSA graphs, or against the file that it was "
                "tuned from."
            )
        elif not is_compiled(source):
            verdict = verify(image, source, options, samples)
        elif samples:
            raise UsageError("Sample inputs need a source model, and this one is already compiled.")
        else:
            verdict = verify_against_original(image, read_image(source), options.accelerator)
    except UsageError as error:  # the samples are at fault, and neither the model nor the file
        raise JobFailedError(Failure("usage", str(error))) from None
    ran_on = " ".join(blob for _, blob in inputs.samples) or f"{options.random_inputs} from {options.seed}"
    job.report(
        Finding(inputs.file, "hazards", verdict.hazards, accelerator=options.accelerator),
        Finding(inputs.file, "reference", verdict.reference, model=args.model, inputs=ran_on),
    )
    return verdict
