"""Submitting, cancelling and retrying requests. Each needs a transaction that runs alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, delete, exists, insert, select, update

from farm.records import UNFINISHED
from farm.spec.errors import UsageError
from farm.spec.jobs import Call
from farm.spec.options import BuildOptions, TuneOptions
from farm.store.artifacts import put_targets
from farm.store.blobs import hold_blobs, put_blobs
from farm.store.columns import Now, chunks, insert_new
from farm.store.graph import JobRef, demand, ensure_jobs, job_tree
from farm.store.results import batch_results
from farm.store.tables import batches, job_blobs, jobs, models, needs, requests, toolchains
from farm.store.verdicts import doubt_builds
from farm.submission import Request
from farm.toolchain import Toolchain

INTERACTIVE, BACKGROUND = 0, 1


def submit(
    db: Connection,
    toolchain: Toolchain,
    asked: Sequence[Request],
    *,
    name: str | None = None,
    priority: int = INTERACTIVE,
    micros: Sequence[str] = (),
) -> int:
    """Store the requests as a batch, each joined to the job that answers it, and return the batch's id.

    `micros` are the versions of tflite-micro on whoever will run the jobs, if that is not this installation.
    """
    micros = micros or [toolchain.micro]
    readable = {index: request for index, request in enumerate(asked) if not request.model.error}
    calls = {index: request.call for index, request in readable.items()}
    batch = _new_batch(db, name, priority)
    found = _start_jobs(db, batch, toolchain, micros, calls, priority)
    _put_inputs(db, [(found[index].id, request) for index, request in readable.items()])
    target_ids = put_targets(db, (request.target for request in asked if request.target))
    compiling = [
        ((request.model.sha256, target_ids[request.target]), request.options.verify)
        for index, request in readable.items()
        if request.target
        and isinstance(request.options, BuildOptions | TuneOptions)
        and not found[index].finished
    ]
    doubt_builds(db, [pair for pair, thorough in compiling if thorough], toolchain.id, ())
    doubt_builds(db, [pair for pair, thorough in compiling if not thorough], toolchain.id, micros)
    rows = []
    for index, request in enumerate(asked):
        job = found.get(index)
        rows.append(
            {
                "batch_id": batch,
                "kind": request.kind,
                "model_name": request.model.name,
                "model_sha256": request.model.sha256 if job else None,
                "target_name": request.target_name,
                "target_id": request.target and target_ids[request.target],
                "options": msgspec.json.encode(request.options),
                "job_id": job.id if job else _refuse(db, toolchain, request),
                "cached": bool(job and job.finished),
            }
        )
    if rows:
        db.execute(insert(requests), rows)
    return batch


def cancel(db: Connection, batch: int) -> int:
    """Withdraw a batch. Return how many jobs that stopped: those that no other batch needs."""
    require_batch(db, batch)
    unfinished = jobs.c.state.in_(UNFINISHED)
    open_requests = update(requests).where(
        requests.c.batch_id == batch, exists().where(jobs.c.id == requests.c.job_id, unfinished)
    )
    if not db.execute(open_requests.values(cancelled=True)).rowcount:
        return 0
    db.execute(update(batches).where(batches.c.id == batch).values(cancelled=True))
    shared = exists().where(needs.c.job_id == jobs.c.id, needs.c.batch_id != batch)
    own = select(needs.c.job_id).where(needs.c.batch_id == batch)
    ending = {"state": "cancelled", "cause": "cancelled", "error": "Cancelled.", "finished_at": Now()}
    stop = update(jobs).where(jobs.c.id.in_(own), unfinished, ~shared)
    stopped = db.execute(stop.values(key=None, lease_expires_at=None, **ending)).rowcount
    db.execute(delete(needs).where(needs.c.batch_id == batch))
    return stopped


def retry(db: Connection, toolchain: Toolchain, batch: int, micros: Sequence[str]) -> int:
    """Submit a batch's requests again, having forgotten the failures that it met, and return their batch.

    That is a new one, except that a sweep's run keeps its place in the history, and the builds that it has.
    """
    require_batch(db, batch)
    _forget_failures(db, batch)
    is_run = db.scalar(select(batches.c.name).where(batches.c.id == batch)) is not None
    asked = db.execute(select(requests).where(requests.c.batch_id == batch).order_by(requests.c.id)).all()
    own_jobs = jobs.c.id.in_(select(requests.c.job_id).where(requests.c.batch_id == batch))
    if is_run:
        results = batch_results(db, batch)
        asked = [row for row, result in zip(asked, results, strict=True) if result.status != "ok"]
        if db.scalar(select(exists().where(own_jobs, jobs.c.toolchain != toolchain.id))):
            cancel(db, batch)  # or it would go on waiting for the old toolchain's jobs
        db.execute(update(batches).where(batches.c.id == batch).values(cancelled=False))
    old_calls = {
        job.id: Call(job.kind, msgspec.json.decode(job.args), job.cost)
        for job in db.execute(select(jobs).where(own_jobs))
    }
    calls = {index: old_calls[row.job_id] for index, row in enumerate(asked) if row.model_sha256}
    again = batch if is_run else _new_batch(db, None, INTERACTIVE)
    found = _start_jobs(db, again, toolchain, micros, calls, INTERACTIVE)
    for index, job in found.items():
        held = db.scalars(select(job_blobs.c.sha256).where(job_blobs.c.job_id == asked[index].job_id))
        hold_blobs(db, [(job.id, blob) for blob in held])
    for index, old in enumerate(asked):
        row: dict[str, Any] = old._asdict() | {"batch_id": again, "cancelled": False}
        del row["id"]
        if index in found:
            row |= {"job_id": found[index].id, "cached": found[index].finished}
        db.execute(update(requests).filter_by(id=old.id) if is_run else insert(requests), row)
    return again


def watch(db: Connection, batch: int, seconds: float) -> None:
    """Shield a batch from pruning, for this long from now."""
    db.execute(update(batches).where(batches.c.id == batch).values(watched_until=Now(seconds)))


def unname(db: Connection, batch: int) -> None:
    """Take a batch out of the history of its sweep."""
    db.execute(update(batches).where(batches.c.id == batch).values(name=None))


def supersede(db: Connection, batch: int, name: str) -> None:
    """Unname the unfinished runs that this one repeats.

    A sweep that was interrupted and run again would otherwise be compared with itself, hiding a regression.
    """
    unfinished = exists().where(
        needs.c.batch_id == batches.c.id, needs.c.job_id == jobs.c.id, jobs.c.state.in_(UNFINISHED)
    )
    earlier = select(batches.c.id).where(batches.c.name == name, batches.c.id < batch, unfinished)
    for run in db.scalars(earlier).all():
        if _questions(db, run) == _questions(db, batch):
            unname(db, run)


def require_batch(db: Connection, batch: int) -> None:
    if not (0 < batch < 2**63 and db.scalar(select(batches.c.id).where(batches.c.id == batch))):
        raise UsageError(f"There is no batch {batch}. List them with: farm jobs")


def _questions(db: Connection, batch: int) -> set[Row[Any]]:
    fields = ("kind", "model_name", "model_sha256", "target_name", "target_id", "options")
    asked = select(*(requests.c[field] for field in fields), jobs.c.toolchain).join_from(requests, jobs)
    return set(db.execute(asked.where(requests.c.batch_id == batch)))


def _new_batch(db: Connection, name: str | None, priority: int) -> int:
    batch: int = db.execute(
        insert(batches).returning(batches.c.id), {"name": name, "priority": priority}
    ).scalar_one()
    return batch


def _start_jobs(
    db: Connection,
    batch: int,
    toolchain: Toolchain,
    micros: Sequence[str],
    calls: Mapping[int, Call],
    priority: int,
) -> dict[int, JobRef]:
    db.execute(
        insert_new(db, toolchains), {column.name: getattr(toolchain, column.name) for column in toolchains.c}
    )
    keys = {index: call.key(toolchain.id) for index, call in calls.items()}
    by_key = {keys[index]: call for index, call in calls.items()}
    found = ensure_jobs(db, by_key, toolchain.id, micros, priority)
    demand(db, found.values(), [batch], priority)
    return {index: found[key] for index, key in keys.items()}


def _put_inputs(db: Connection, answered: Sequence[tuple[int, Request]]) -> None:
    contents: dict[str, bytes] = {}
    holders = []
    for job, request in answered:
        inputs = request.inputs
        contents |= inputs
        holders += [(job, blob) for blob in (*inputs, *request.held)]
    put_blobs(db, contents)
    hold_blobs(db, holders)
    sources = {request.model.sha256: request.model for _, request in reversed(answered)}
    if rows := [
        {"sha256": blob, "name": model.name, "size": len(model.data)} for blob, model in sources.items()
    ]:
        db.execute(insert_new(db, models), rows)


def _refuse(db: Connection, toolchain: Toolchain, request: Request) -> int:
    """A job that has already failed, so that an unreadable file is reported like any other bad model."""
    job = insert(jobs).values(kind=request.kind, args=b"null", toolchain=toolchain.id, priority=0, cost=0)
    failed = job.values(state="failed", cause="model", error=request.model.error, finished_at=Now())
    job_id: int = db.execute(failed.returning(jobs.c.id)).scalar_one()
    return job_id


def _forget_failures(db: Connection, batch: int) -> None:
    failed = (
        select(requests.c.job_id).join(jobs).where(requests.c.batch_id == batch, jobs.c.state == "failed")
    )
    tree = job_tree(jobs.c.id.in_(failed.correlate(None)))
    below = db.scalars(select(jobs.c.id).join(tree, tree.c.id == jobs.c.id).where(jobs.c.state == "failed"))
    for chunk in chunks(below.all()):
        db.execute(update(jobs).where(jobs.c.id.in_(chunk)).values(key=None))
