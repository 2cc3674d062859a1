"""The checks that a candidate must pass before it is handed out."""

from msgspec import Struct

from farm.spec.build import Checks
from farm.spec.target import Target
from workers.pipeline.repair.judge import verdict_on
from workers.pipeline.tune.candidates import Candidate, Score
from workers.pipeline.tune.lowering import Lowered
from workers.pipeline.verify.hazards import check_hazards, overwrites_input
from workers.pipeline.verify.schedule import check_schedule


class Checked(Struct, frozen=True):
    checks: Checks
    input_overwritten: bool


def check_candidate(
    candidate: Candidate, lowered: Lowered, target: Target, source: bytes, keep_input: bool, thorough: bool
) -> Checked:
    verdict = verdict_on(candidate.file, source, target, thorough)
    hazards = check_hazards(candidate.file, target.accelerator, keep_input) if keep_input else verdict.hazards
    schedule = check_schedule(lowered.build.file, candidate.file, candidate.origins)
    may_overwrite = hazards.result != "pass" or (not keep_input and overwrites_input(candidate.file))
    return Checked(Checks(hazards, schedule, verdict.reference), may_overwrite)


def objection(checks: Checks, score: Score) -> str | None:
    """Why the candidate must be withheld. A stream of ours may not skip a check of its schedule."""
    accepted = ("pass",) if score.scheduled_by == "farm" else ("pass", "skipped")
    faults = [check for check in (checks.hazards, checks.schedule) if check.result not in accepted]
    if checks.reference.result == "fail":
        faults.append(checks.reference)
    return faults[0].reason if faults else None
