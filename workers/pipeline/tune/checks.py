"""The checks that a candidate must pass before it is handed out."""

from msgspec import Struct

from farm.spec.build import Check, Checks
from farm.spec.target import Target
from workers.pipeline.repair.judge import verdict_on
from workers.pipeline.tune.candidates import Candidate, Score
from workers.pipeline.tune.lowering import Lowered
from workers.pipeline.verify.hazards import check_hazards, overwrites_input, overwritten_inputs
from workers.pipeline.verify.original import NO_SOURCE
from workers.pipeline.verify.resident import berth_hazards
from workers.pipeline.verify.schedule import check_schedule


class Checked(Struct, frozen=True):
    checks: Checks
    input_overwritten: bool


def check_candidate(
    candidate: Candidate, lowered: Lowered, target: Target, source: bytes, keep_input: bool, thorough: bool
) -> Checked:
    if candidate.berth and (hazard := next(berth_hazards(candidate.image, candidate.berth), None)):
        skipped = Check("skipped", "The hazard check failed.")
        return Checked(Checks(Check("fail", hazard), skipped, skipped), True)
    if lowered.original:
        return _check_against_original(candidate, lowered, target, keep_input)
    is_narrowed = lowered.is_narrowed and candidate.score.scheduled_by == "farm"
    verdict = verdict_on(candidate.image, source, target, thorough, is_narrowed)
    hazards = (
        check_hazards(candidate.image, target.accelerator, keep_input) if keep_input else verdict.hazards
    )
    schedule = check_schedule(lowered.build.image, candidate.image, candidate.origins, candidate.absent)
    may_overwrite = hazards.result != "pass" or (not keep_input and overwrites_input(candidate.image))
    return Checked(Checks(hazards, schedule, verdict.reference), may_overwrite)


def _check_against_original(
    candidate: Candidate, lowered: Lowered, target: Target, keep_input: bool
) -> Checked:
    """The lowering was shown to equal the original when it was made."""
    image, original = candidate.image, lowered.original
    assert original
    hazards = check_hazards(image, target.accelerator, keep_input)
    overwritten = overwritten_inputs(image) if hazards.result == "pass" else None
    if overwritten and not overwritten.isdisjoint(original.kept_inputs):
        hazards = Check("fail", "It overwrites an input that the original file leaves intact.")
    if candidate.file == original.file:
        schedule = Check("skipped", "it is the original file")
    else:
        schedule = check_schedule(lowered.build.image, image, candidate.origins, candidate.absent)
    may_overwrite = overwritten != set() and not image.container.copies_inputs
    return Checked(Checks(hazards, schedule, NO_SOURCE), may_overwrite)


def objection(checks: Checks, score: Score) -> str | None:
    """Why the candidate must be withheld. A stream of ours may not skip a check of its schedule."""
    accepted = ("pass",) if score.scheduled_by == "farm" else ("pass", "skipped")
    faults = [check for check in (checks.hazards, checks.schedule) if check.result not in accepted]
    if checks.reference.result == "fail":
        faults.append(checks.reference)
    return faults[0].reason if faults else None
