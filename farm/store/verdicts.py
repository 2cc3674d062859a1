"""What checks have said of compiled files. The view `v_failed_checks` decides which are withheld."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, column, exists, false, func, insert, or_, select, table, update

from farm.spec.build import Check
from farm.spec.verdict import Finding, Verdict
from farm.store.columns import chunks
from farm.store.graph import answer_key
from farm.store.tables import artifacts, failed_checks, jobs, models, targets

_counting = table("v_failed_checks", *map(column, ("artifact", "name", "reason", "error")))

# Each withheld artifact, with the sentence that says why.
WITHHELD = (
    select(_counting.c.artifact, func.min(_counting.c.error).label("error"))
    .group_by(_counting.c.artifact)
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
    """Keep the failures. A pass lifts only an earlier release's failure, of that check on those inputs."""
    for finding in findings:
        asked = {
            "sha256": finding.file,
            "name": finding.name,
            "model_sha256": finding.model,
            "inputs": finding.inputs,
        }
        if finding.check.result == "fail":
            found = {"accelerator": finding.accelerator, "reason": finding.check.reason, "job_id": job}
            db.execute(insert(failed_checks), asked | found | {"standing": "firm"})
        elif finding.check.result == "pass":
            db.execute(
                update(failed_checks).filter_by(**asked, standing="doubtful").values(standing="lifted")
            )


def failures_of(db: Connection, artifact: str) -> dict[str, Check]:
    """The checks for which an artifact is withheld, by name."""
    found = select(_counting.c.name, _counting.c.reason).where(_counting.c.artifact == artifact)
    return {name: Check("fail", reason) for name, reason in db.execute(found)}


def withheld(db: Connection, candidates: Iterable[str]) -> dict[str, str]:
    """Those of these artifacts that must not be handed out, each with the reason."""
    return {
        artifact: error
        for chunk in chunks(candidates)
        for artifact, error in db.execute(select(WITHHELD).where(WITHHELD.c.artifact.in_(chunk)))
    }


def unchecked(db: Connection, candidates: Iterable[str]) -> list[Unchecked]:
    """The builds of these artifacts that have yet to be checked, and are not withheld already."""
    query = (
        select(artifacts.c.sha256, models.c.sha256, models.c.name, targets.c.accelerator)
        .join_from(artifacts, models)
        .join(targets)
        .where(~artifacts.c.checked, artifacts.c.sha256.not_in(select(WITHHELD.c.artifact)))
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
