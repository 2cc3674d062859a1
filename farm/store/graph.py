"""Adding jobs and the dependencies between them. All of this needs a transaction that runs alone."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import CTE, ColumnElement, Connection, Row, insert, select, update

from farm.records import UNFINISHED
from farm.spec.jobs import Call, Failure, Outcome
from farm.store.columns import chunks, insert_new
from farm.store.tables import dependencies, jobs, needs

OUTCOME_COLUMNS = (jobs.c.state, jobs.c.result, jobs.c.cause, jobs.c.error)


class JobRef(NamedTuple):
    id: int
    finished: bool


def answer_key(key: Any, micro: Any) -> Any:
    """A finished job's key: its call's, and the version of tflite-micro that its checks could use.

    Any worker of the toolchain may take a job, so the version is known only at the end. Both may be columns.
    """
    return key + "/" + micro


def last_micro(db: Connection, toolchain: str) -> str:
    """The version of tflite-micro behind a toolchain's newest answer."""
    answers = select(jobs.c.key).where(jobs.c.toolchain == toolchain, jobs.c.key.contains("/"))
    key: str = db.scalar(answers.order_by(jobs.c.id.desc()).limit(1)) or ""
    return key.partition("/")[2]


def ensure_jobs(
    db: Connection,
    calls: Mapping[str, Call],
    toolchain: str,
    micros: Sequence[str],
    priority: int,
    cost: float | None = None,
) -> dict[str, JobRef]:
    """The job of each key, unfinished or answered with one of these versions of tflite-micro.

    Those that the store lacks are queued. A `cost` replaces the calls' own.
    """
    found = _find(db, calls, micros)
    missing = sorted((key for key in calls if key not in found), key=lambda key: -calls[key].cost)
    rows = [
        {
            "key": key,
            "kind": calls[key].kind,
            "args": msgspec.json.encode(calls[key].args),
            "cost": calls[key].cost if cost is None else cost,
            "queue": calls[key].queue,
        }
        for key in missing
    ]
    if rows:
        queue = insert(jobs).values(toolchain=toolchain, state="queued", priority=priority)
        for job in db.execute(queue.returning(jobs.c.key, jobs.c.id), rows):
            found[job.key] = JobRef(job.id, finished=False)
    return found


def demand(db: Connection, roots: Collection[JobRef], batches: Collection[int], priority: int) -> None:
    """Record that the batches wait for these jobs and all below them, which become at least as urgent."""
    for chunk in chunks({root.id for root in roots if not root.finished}):
        tree = job_tree(jobs.c.id.in_(chunk))
        below = db.execute(
            select(jobs.c.id, jobs.c.state, jobs.c.priority).join(tree, tree.c.id == jobs.c.id)
        )
        unfinished = [job for job in below if job.state in UNFINISHED]
        if rows := [{"job_id": job.id, "batch_id": batch} for job in unfinished for batch in batches]:
            db.execute(insert_new(db, needs), rows)
        for slower in chunks(job.id for job in unfinished if job.priority > priority):
            db.execute(update(jobs).where(jobs.c.id.in_(slower)).values(priority=priority))


def depend_on(
    db: Connection, parent: Row[Any], calls: Mapping[str, Call], micro: str
) -> dict[str, Outcome | None]:
    """Make the calls dependencies of a job, and give the outcome of each that has one.

    A call that the job made before it was resumed finds the same sub-job, even one whose failure is not
    remembered for others.
    """
    known = dependency_outcomes(db, parent.id)
    if new := {key: call for key, call in calls.items() if key not in known}:
        children = ensure_jobs(db, new, parent.toolchain, [micro], parent.priority, parent.cost)
        edges = [{"parent_id": parent.id, "key": key, "child_id": job.id} for key, job in children.items()]
        db.execute(insert(dependencies), edges)
        batches = db.scalars(select(needs.c.batch_id).where(needs.c.job_id == parent.id)).all()
        demand(db, children.values(), batches, parent.priority)
        known = dependency_outcomes(db, parent.id)
    return {key: known[key] for key in calls}


def job_tree(is_root: ColumnElement[bool]) -> CTE:
    """The ids of some jobs and of all that they depend on."""
    tree = select(jobs.c.id).where(is_root).correlate(None).cte(recursive=True, nesting=True)
    return tree.union(select(dependencies.c.child_id).where(dependencies.c.parent_id == tree.c.id))


def outcome_of(job: Any) -> Outcome | None:
    """How a job ended, if it has, from a row with the OUTCOME_COLUMNS."""
    if job.state in UNFINISHED:
        return None
    return Outcome(job.result) if job.state == "ok" else Outcome(failure=Failure(job.cause, job.error))


def dependency_outcomes(db: Connection, parent: int) -> dict[str, Outcome | None]:
    """The outcome so far of each call that a job has made, by its key. This needs no transaction."""
    children = select(dependencies.c.key, *OUTCOME_COLUMNS).join(jobs, jobs.c.id == dependencies.c.child_id)
    return {
        row.key: outcome_of(row) for row in db.execute(children.where(dependencies.c.parent_id == parent))
    }


def _find(db: Connection, keys: Collection[str], micros: Sequence[str]) -> dict[str, JobRef]:
    """The stored job of each key: an answer, by the last of `micros` that has one, or else one in flight."""
    calls = {key: key for key in keys} | {answer_key(key, micro): key for micro in micros for key in keys}
    stored = {
        job.key: JobRef(job.id, job.state not in UNFINISHED)
        for chunk in chunks(calls)
        for job in db.execute(select(jobs.c.key, jobs.c.id, jobs.c.state).where(jobs.c.key.in_(chunk)))
    }
    return {call: stored[key] for key, call in calls.items() if key in stored}
