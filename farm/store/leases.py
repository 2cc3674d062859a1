"""A job's life on a worker: claimed, renewed, and then finished, suspended, released or lost.

Each ending names the attempt that it belongs to, and does nothing unless that attempt is still running. So
a worker that was given up for dead cannot commit, and a commit may safely be sent twice.
"""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

from msgspec import Struct
from sqlalchemy import (
    Boolean,
    Connection,
    Float,
    Row,
    Text,
    Update,
    and_,
    bindparam,
    case,
    delete,
    exists,
    insert,
    select,
    update,
)

from farm.spec.jobs import ANY_WORKER, REPEATABLE_CAUSES, Call, Failure, Outcome, Products, sha256
from farm.store.artifacts import put_artifact
from farm.store.blobs import hold_blobs, holds_blobs, put_blobs
from farm.store.block_configs import put_block_records
from farm.store.columns import Now
from farm.store.devices import FAULTED, has_faulted, has_other_device
from farm.store.graph import answer_key, depend_on, dependency_outcomes
from farm.store.measurements import put_runs
from farm.store.scores import put_scores
from farm.store.tables import attempts, dependencies, jobs, needs
from farm.store.verdicts import put_findings

MAX_LOSSES = 5

# The statements that every job runs are built once: building one costs more than running it.
# _HELD asks for a lease, not for the state "running", or the planner might take the queue's index.
_HELD = and_(
    jobs.c.id == bindparam("job"), jobs.c.attempt == bindparam("held"), jobs.c.lease_expires_at.is_not(None)
)
_FIND_HELD = select(jobs).where(_HELD).with_for_update(key_share=True)
_LEAVE = update(jobs).where(_HELD).values(lease_expires_at=None)
_LEAVE = _LEAVE.returning(jobs.c.id, jobs.c.attempt, jobs.c.worker, jobs.c.started_at, jobs.c.toolchain)
_children = jobs.alias()
_HAS_CHILD = exists().where(
    dependencies.c.parent_id == bindparam("job"), dependencies.c.child_id == _children.c.id
)
_MICRO = bindparam("micro", type_=Text)
# An answer that rests on one from a worker with another tflite-micro, or none, counts as made with none.
_MIXED = _HAS_CHILD.where(_children.c.key != answer_key(dependencies.c.key, _MICRO))
_ANSWER_KEY = answer_key(jobs.c.key, case((_MIXED, ""), else_=_MICRO))
_same_answer = jobs.alias()
_IS_REMEMBERED = and_(
    bindparam("repeatable", type_=Boolean),
    ~_HAS_CHILD.where(_children.c.key.is_(None)),  # it would rest on an accident
    ~exists().where(_same_answer.c.key == _ANSWER_KEY),  # it was asked for in the hope of another worker
)
_FINISH = _LEAVE.values(
    key=case((_IS_REMEMBERED, _ANSWER_KEY)),
    finished_at=Now(),
).returning(exists().where(dependencies.c.child_id == bindparam("job")).label("has_parents"))
_RECORD_ATTEMPT = insert(attempts).values(ended_at=Now())
_LOCK_PARENTS = (
    select(jobs.c.id, jobs.c.state)
    .join(dependencies, dependencies.c.parent_id == jobs.c.id)
    .where(dependencies.c.child_id == bindparam("job"))
    .order_by(jobs.c.id)
    .with_for_update(key_share=True, of=jobs)
)
_COUNT_DOWN = (
    update(jobs)
    .where(jobs.c.id == bindparam("parent"))
    .values(
        waiting_for=jobs.c.waiting_for - 1, state=case((jobs.c.waiting_for == 1, "queued"), else_="waiting")
    )
    .returning(jobs.c.state)
)


class Claim(Struct, frozen=True):
    """One worker's right to run a job. It lapses when the job is claimed again."""

    job: int
    attempt: int
    kind: str
    args: bytes  # JSON
    memo: dict[str, bytes]
    micro: str = ""  # the worker's version of tflite-micro


def claim(
    db: Connection,
    worker: str,
    toolchain: str,
    lease: float,
    batch: int | None = None,
    micro: str = "",
    queues: Collection[str] | None = None,
) -> Claim | None:
    """Take the most urgent queued job, of one batch or of any.

    A device names its `queues`. If they are empty it serves any target, as a command's own runner does.
    """
    values = {"worker": worker, "own_toolchain": toolchain, "lease": lease}
    values |= {} if queues is None else {"own_name": worker}
    scope = {} if batch is None else {"batch": batch}
    job = db.execute(
        _claim_statement(bool(scope), None if queues is None else tuple(queues)), values | scope
    ).first()
    return None if job is None else Claim(job.id, job.attempt, job.kind, job.args, job.memo or {}, micro)


def renew(db: Connection, claims: Collection[Claim], lease: float) -> list[Claim]:
    """Extend the leases, and return the claims that have lapsed."""
    extend = _LEAVE.values(lease_expires_at=Now(lease))
    in_order = sorted(claims, key=lambda claim: claim.job)
    return [claim for claim in in_order if not db.execute(extend, _held(claim)).first()]


def finish(db: Connection, claim: Claim, outcome: Outcome, products: Products, log: str) -> bool:
    """Commit a job's one result. Return whether that queued a job which was waiting for it."""
    failure = outcome.failure
    state = "ok" if not failure else "no_fit" if failure.cause == "no_fit" else "failed"
    values = {
        "state": state,
        "result": None if failure else outcome.result,
        "cause": failure and failure.cause,
        "error": failure and failure.message,
        "micro": claim.micro,
        "repeatable": failure.cause in REPEATABLE_CAUSES if failure else not products.is_sample,
    }
    if failure:
        log = f"{log}\n{failure.message}".strip()
    job = _end_attempt(db, claim, _FINISH, values, state, log)
    if job is None:
        return False
    _put_products(db, job, products)
    return bool(job.has_parents) and _tell_parents(db, job.id)


def recall(db: Connection, claim: Claim, keys: Sequence[str], products: Products) -> list[Outcome] | None:
    """What `gather` would give, if it would change nothing, as when a job is replayed. This only reads."""
    if products != Products(blobs=products.blobs) or not holds_blobs(
        db, claim.job, map(sha256, products.blobs)
    ):
        return None
    known = dependency_outcomes(db, claim.job)
    outcomes = [outcome for key in keys if (outcome := known.get(key))]
    return outcomes if len(outcomes) == len(keys) else None


def gather(db: Connection, claim: Claim, calls: Sequence[Call], products: Products) -> list[Outcome] | None:
    """The outcomes of a job's sub-jobs, or None if it must stop, to be run again when they have finished."""
    job = db.execute(_FIND_HELD, _held(claim)).first()
    if job is None:
        return None
    _put_products(db, job, products)
    if products.memo:
        db.execute(update(jobs).where(jobs.c.id == job.id).values(memo=(job.memo or {}) | products.memo))
    keys = [call.key(job.toolchain) for call in calls]
    outcomes = depend_on(db, job, dict(zip(keys, calls, strict=True)), claim.micro)
    if unfinished := sum(outcome is None for outcome in outcomes.values()):
        _end_attempt(db, claim, _LEAVE, {"state": "waiting", "waiting_for": unfinished}, "suspended", "")
        return None
    return [outcome for key in keys if (outcome := outcomes[key])]


def release(db: Connection, claim: Claim) -> None:
    """Hand back a job that was interrupted on purpose."""
    _end_attempt(db, claim, _LEAVE, {"state": "queued"}, "released", "")


def lose(db: Connection, claim: Claim, failure: Failure, log: str = "") -> None:
    """Queue a job again after an accident, unless it has had too many."""
    job = db.execute(_FIND_HELD, _held(claim)).first()
    if job is None:
        return
    if job.losses + 1 >= MAX_LOSSES:
        last = Failure(failure.cause, f"Given up after {MAX_LOSSES} tries. {failure.message}")
        finish(db, claim, Outcome(failure=last), Products(), log)
        return
    values: dict[str, Any] = {"state": "queued", "losses": job.losses + 1}
    if failure.cause == "damaged":  # start afresh, so that whatever made the blob is asked for again
        db.execute(delete(dependencies).where(dependencies.c.parent_id == job.id))
        values["memo"] = None
    _end_attempt(db, claim, _LEAVE, values, "lost", f"{log}\n{failure.message}".strip())


def pass_on(db: Connection, claim: Claim, log: str) -> bool:
    """Queue a job again after its device has failed, if another has yet to try it. Return whether so."""
    if not db.scalar(
        select(has_other_device(jobs, jobs.c.worker)).select_from(jobs).where(_HELD), _held(claim)
    ):
        return False
    _end_attempt(db, claim, _LEAVE, {"state": "queued"}, FAULTED, log)
    return True


def reap(db: Connection) -> int:
    """Take back the jobs whose leases have run out, and say how many."""
    overdue = select(jobs).where(jobs.c.state == "running", jobs.c.lease_expires_at < Now())
    found = db.execute(overdue.with_for_update(skip_locked=True, key_share=True)).all()
    for job in found:
        failure = Failure("lost", f"The worker {job.worker} stopped answering.")
        lose(db, Claim(job.id, job.attempt, job.kind, job.args, {}), failure)
    return len(found)


@cache
def _claim_statement(of_one_batch: bool, queues: tuple[str, ...] | None) -> Update:
    queued = jobs.alias()
    first = (
        select(queued.c.id)
        .where(queued.c.state == "queued", queued.c.toolchain == bindparam("own_toolchain"))
        .order_by(queued.c.priority, queued.c.cost.desc(), queued.c.id)
        .limit(1)
        .with_for_update(skip_locked=True, key_share=True)
    )
    if queues is None:
        first = first.where(queued.c.queue == ANY_WORKER)
    else:
        name = bindparam("own_name", type_=Text)
        first = first.where(
            queued.c.queue.in_(queues) if queues else queued.c.queue != ANY_WORKER,
            ~(has_faulted(queued, name) & has_other_device(queued, name)),
        )
    if of_one_batch:
        first = first.where(
            exists().where(needs.c.job_id == queued.c.id, needs.c.batch_id == bindparam("batch"))
        )
    return (
        update(jobs)
        .where(jobs.c.id == first.scalar_subquery())
        .values(
            state="running",
            attempt=jobs.c.attempt + 1,
            started_at=Now(),
            lease_expires_at=Now(bindparam("lease", type_=Float)),
        )
        .returning(jobs.c.id, jobs.c.attempt, jobs.c.kind, jobs.c.args, jobs.c.memo)
    )


def _held(claim: Claim) -> dict[str, Any]:
    return {"job": claim.job, "held": claim.attempt}


def _end_attempt(
    db: Connection, claim: Claim, statement: Update, values: dict[str, Any], ending: str, log: str
) -> Row[Any] | None:
    job = db.execute(statement, _held(claim) | values).first()
    if job:
        attempt = {
            "job_id": job.id,
            "number": job.attempt,
            "worker": job.worker,
            "started_at": job.started_at,
        }
        db.execute(_RECORD_ATTEMPT, attempt | {"ending": ending, "log": log})
    return job


def _tell_parents(db: Connection, job: int) -> bool:
    parents = [parent.id for parent in db.execute(_LOCK_PARENTS, {"job": job}) if parent.state == "waiting"]
    return "queued" in [db.scalar(_COUNT_DOWN, {"parent": parent}) for parent in parents]


def _put_products(db: Connection, job: Row[Any], products: Products) -> None:
    kept = products.kept
    contents = {sha256(data): data for data in products.blobs + ([kept.build.artifact] if kept else [])}
    put_blobs(db, contents)
    hold_blobs(db, ((job.id, blob) for blob in contents))
    put_block_records(db, job.toolchain, products.block_records)
    put_findings(db, job.id, products.findings)
    put_runs(db, job.worker, products.runs)
    put_scores(db, products.evaluations)
    if kept:
        put_artifact(db, job.id, job.toolchain, kept)
