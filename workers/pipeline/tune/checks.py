"""The checks that a candidate must pass before it is handed out."""

from farm.spec.build import Check, Checks
from farm.spec.target import Target
from farm.spec.verdict import VerifyOptions
from workers.pipeline.tune.candidates import Candidate, Score
from workers.pipeline.tune.lowering import Lowered
from workers.pipeline.verify.hazards import check_hazards
from workers.pipeline.verify.schedule import check_schedule
from workers.pipeline.verify.verdict import verify

_NOT_ASKED = Check("skipped", "Vela's arithmetic was not compared with the reference kernels; use --verify")


def check_candidate(
    candidate: Candidate, lowered: Lowered, target: Target, keep_input: bool, source: bytes | None
) -> Checks:
    """Given the `source` model, also against the reference kernels."""
    reference = _NOT_ASKED
    if source is not None:
        reference = verify(candidate.file, source, VerifyOptions(accelerator=target.accelerator)).reference
    return Checks(
        check_hazards(candidate.file, target.accelerator, keep_input),
        check_schedule(lowered.build.file, candidate.file, candidate.origins),
        reference,
    )


def objection(checks: Checks, score: Score) -> str | None:
    """Why the candidate must be withheld. A stream of ours may not skip a check of its schedule."""
    accepted = ("pass",) if score.scheduled_by == "farm" else ("pass", "skipped")
    faults = [check for check in (checks.hazards, checks.schedule) if check.result not in accepted]
    if checks.reference.result == "fail":
        faults.append(checks.reference)
    return faults[0].reason if faults else None
