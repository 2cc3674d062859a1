"""What checks have said of compiled files. The view `v_failed_checks` decides which are withheld."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, column, exists, false, func, insert, or_, select, table, update

from farm.spec.build import Check
from farm.spec.jobs import target_id
from farm.spec.target import Target
from farm.spec.verdict import Finding, Verdict
from farm.store.columns import chunks
from farm.store.graph import answer_key
from farm.store.tables import artifacts, failed_checks, jobs, models, targets

_counting = table("v_failed_checks", *map(column, ("artifact", "name", "reason", "error", "target_id")))
_made = artifacts.alias()

# Each withheld row of `artifacts`, with the sentence that says why.
WITHHELD = (
    select(_made.c.id.label("build"), func.min(_counting.c.error).label("error"))
    .join_from(_counting, _made, _made.c.sha256 == _counting.c.artifact)
    .where(_made.c.target_id == func.coalesce(_counting.c.target_id, _made.c.target_id))
    .group_by(_made.c.id)
    .subquery()
)
# For a query of jobs: why the file that this one checked has failed, or else null.
CHECK_FAILURE = (
    select(func.min(failed_checks.c.reason)).where(failed_checks.c.job_id == jobs.c.id).scalar_subquery()
)


class Unchecked(NamedTuple):
    """A build that must be checked before it is handed out."""

    artifact: str
    model_sha256: str
    model_name: str
    accelerator: str


def put_findings(db: Connection, job: int, findings: Iterable[Finding]) -> None:
    """Keep the failures. A pass lifts only an earlier release's failure, of that check on those inputs.

    A device's pass is reported only where the user asks to clear its failure.
    """
    for finding in findings:
        asked = {
            "sha256": finding.file,
            "name": finding.name,
            "model_sha256": finding.model,
            "inputs": finding.inputs,
            "target_id": finding.target and target_id(finding.target),
        }
        if finding.check.result == "fail":
            found = {"accelerator": finding.accelerator, "reason": finding.check.reason, "job_id": job}
            db.execute(insert(failed_checks), asked | found | {"standing": "firm"})
            if finding.target:
                _forget_tunes(db, finding.file, finding.target)
        elif finding.check.result == "pass":
            liftable = "firm" if finding.target else "doubtful"
            db.execute(update(failed_checks).filter_by(**asked, standing=liftable).values(standing="lifted"))


def _forget_tunes(db: Connection, file: str, target: Target) -> None:
    """Have the tunes that chose a file choose again, when they are next asked for."""
    chose = select(artifacts.c.job_id).filter_by(sha256=file, target_id=target_id(target))
    db.execute(update(jobs).where(jobs.c.id.in_(chose), jobs.c.kind == "tune").values(key=None))


def failures_of(db: Connection, artifact: str) -> dict[str, Check]:
    """The checks for which an artifact is withheld, by name."""
    found = select(_counting.c.name, _counting.c.reason).where(_counting.c.artifact == artifact)
    return {name: Check("fail", reason) for name, reason in db.execute(found)}


def device_failures(db: Connection, file: str, target: Target) -> list[str]:
    """Why devices have had a file withheld for a target. It need not have been any request's artifact."""
    firm = select(failed_checks.c.reason).filter_by(sha256=file, target_id=target_id(target), standing="firm")
    return list(db.scalars(firm.order_by(failed_checks.c.id)))


def withheld(db: Connection, candidates: Iterable[str]) -> dict[str, str]:
    """Those of these artifacts that must be handed out for no target, each with the reason.

    One that has failed on the device of only some of its targets has failed entries and results for those.
    """
    query = (
        select(artifacts.c.sha256, func.min(WITHHELD.c.error))
        .outerjoin(WITHHELD, WITHHELD.c.build == artifacts.c.id)
        .group_by(artifacts.c.sha256)
        .having(func.count() == func.count(WITHHELD.c.build))
    )
    return {
        artifact: error
        for chunk in chunks(candidates)
        for artifact, error in db.execute(query.where(artifacts.c.sha256.in_(chunk)))
    }


def unchecked(db: Connection, candidates: Iterable[str]) -> list[Unchecked]:
    """The builds of these artifacts that have yet to be checked, and are not withheld already."""
    query = (
        select(artifacts.c.sha256, models.c.sha256, models.c.name, targets.c.accelerator)
        .join_from(artifacts, models)
        .join(targets)
        .where(~artifacts.c.checked, artifacts.c.id.not_in(select(WITHHELD.c.build)))
        .distinct()
    )
    return [
        Unchecked(*row)
        for chunk in chunks(candidates)
        for row in db.execute(query.where(artifacts.c.sha256.in_(chunk)))
    ]


def mark_checked(db: Connection, build: Unchecked, verdict: Verdict) -> None:
    same = artifacts.c.sha256 == build.artifact, artifacts.c.model_sha256 == build.model_sha256
    for row, earlier in db.execute(select(artifacts.c.id, artifacts.c.checks).where(*same)).all():
        checks = replace(earlier, hazards=verdict.hazards, reference=verdict.reference)
        db.execute(update(artifacts).where(artifacts.c.id == row).values(checked=True, checks=checks))


def doubt_builds(
    db: Connection, asked: Sequence[tuple[str, str]], toolchain: str, micros: Sequence[str]
) -> None:
    """Have the stored builds of these models and targets checked again before they are next handed out.

    A new job may turn down the very bytes that an earlier one kept, and reports only what it keeps. Builds of
    this toolchain with one of `micros` are spared: they have had the same check.
    """
    same_kernels = or_(
        false(), *(jobs.c.key.endswith(answer_key("", each), autoescape=True) for each in micros)
    )
    same_check = exists().where(jobs.c.id == artifacts.c.job_id, jobs.c.toolchain == toolchain, same_kernels)
    doubt = update(artifacts).where(
        artifacts.c.model_sha256 == bindparam("model"),
        artifacts.c.target_id == bindparam("target"),
        ~same_check,
    )
    if asked:
        db.execute(
            doubt.values(checked=False), [{"model": model, "target": target} for model, target in asked]
        )
