"""What the farm is doing: its workers, batches, jobs and their logs."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, Select, case, delete, exists, func, select

from farm.records import UNFINISHED, State
from farm.spec.errors import UsageError
from farm.spec.jobs import ANY_WORKER
from farm.store.batches import require_batch
from farm.store.columns import Now, upsert
from farm.store.graph import job_tree, last_micro
from farm.store.tables import attempts, batches, devices, jobs, needs, requests, workers
from farm.store.verdicts import CHECK_FAILURE
from farm.toolchain import Toolchain

_IS_BUILD = requests.c.kind.in_(("build", "tune"))
# A job that found a file wrong has done its work, but the user who asked wants to see that the file failed.
_STATUS = case((CHECK_FAILURE.is_not(None), "failed"), else_=jobs.c.state)


class Progress(Struct, frozen=True):
    """How far a batch has come. The first four count jobs, whose total grows as they fan out."""

    queued: int
    running: int
    finished: int
    total: int
    requests: int  # one for each model and target, from the start
    answered: int
    models: tuple[str, ...]  # those that are being worked on


class WorkerInfo(Struct, frozen=True):
    name: str
    toolchain: str
    slots: int
    local: bool
    running: int
    started_at: datetime
    devices: tuple[str, ...] = ()  # the targets that its device serves
    runner: str | None = None  # that device's program
    device_busy: bool = False


class BatchInfo(Struct, frozen=True):
    batch: int
    name: str | None
    kind: str
    status: State
    requests: int
    unfinished: int
    failed: int  # with those that did not fit
    created_at: datetime


class JobInfo(Struct, frozen=True):
    job: int
    kind: str
    status: State
    model: str | None  # only the job that answers a request has names
    target: str | None
    attempts: int
    worker: str | None
    started_at: datetime | None
    finished_at: datetime | None
    error: str | None


class Attempt(Struct, frozen=True):
    job: int
    kind: str
    number: int
    worker: str
    ending: str
    started_at: datetime
    ended_at: datetime
    log: str


def announce_worker(
    db: Connection, name: str, toolchain: Toolchain, slots: int, local: bool, lease: float
) -> None:
    alive = {"expires_at": Now(lease)}
    row = upsert(db, workers).values(
        name=name, toolchain=toolchain.id, micro=toolchain.micro, slots=slots, local=local, **alive
    )
    db.execute(row.on_conflict_do_update(index_elements=["name"], set_=alive))


def retire_worker(db: Connection, name: str) -> None:
    db.execute(delete(workers).where(workers.c.name == name))


def live_workers(db: Connection) -> list[WorkerInfo]:
    held = db.execute(select(jobs.c.worker, jobs.c.queue).where(jobs.c.state == "running"))
    running = Counter((worker, queue != ANY_WORKER) for worker, queue in held)
    offers = db.execute(select(devices).order_by(devices.c.target_name)).all()
    return [
        WorkerInfo(
            row.name,
            row.toolchain,
            row.slots,
            row.local,
            running[row.name, False],
            row.created_at,
            tuple(offer.target_name for offer in offers if offer.worker == row.name),
            next((offer.runner for offer in offers if offer.worker == row.name), None),
            bool(running[row.name, True]),
        )
        for row in db.execute(select(workers).where(workers.c.expires_at > Now()).order_by(workers.c.name))
    ]


def workers_micros(db: Connection, toolchain: Toolchain) -> list[str]:
    """The versions of tflite-micro that a toolchain's workers have, or with none alive, last had."""
    serving = select(workers.c.micro).where(
        workers.c.toolchain == toolchain.id, ~workers.c.local, workers.c.expires_at > Now()
    )
    return sorted(set(db.scalars(serving)) or {last_micro(db, toolchain.id), toolchain.micro})


def any_queued(db: Connection) -> bool:
    return bool(db.scalar(select(exists().where(jobs.c.state == "queued"))))


def batch_progress(db: Connection, batch: int) -> Progress:
    by_state = select(jobs.c.state, func.count()).join(needs).where(needs.c.batch_id == batch)
    counts = Counter(dict(db.execute(by_state.group_by(jobs.c.state)).all()))
    finished = counts.total() - sum(counts[state] for state in UNFINISHED)
    is_open = jobs.c.state.in_(UNFINISHED) & ~requests.c.cancelled
    by_model = (
        select(
            requests.c.model_name.label("name"),
            func.count().label("asked"),
            func.count().filter(is_open).label("open"),
            func.count().filter(is_open, jobs.c.attempt > 0).label("begun"),
        )
        .join_from(requests, jobs)
        .where(requests.c.batch_id == batch)
        .group_by(requests.c.model_name)
    )
    models = db.execute(by_model.order_by(requests.c.model_name)).all()
    return Progress(
        counts["queued"],
        counts["running"],
        finished,
        counts.total(),
        requests=sum(model.asked for model in models),
        answered=sum(model.asked - model.open for model in models),
        models=tuple(model.name for model in models if model.begun),
    )


def batch_toolchain(db: Connection, batch: int) -> str | None:
    """The toolchain that a batch's unfinished jobs need, if it has any."""
    own = select(jobs.c.toolchain).join(needs).where(needs.c.batch_id == batch, jobs.c.state.in_(UNFINISHED))
    toolchain: str | None = db.scalar(own.limit(1))
    return toolchain


def has_builds(db: Connection, batch: int) -> bool:
    """Whether a batch builds or tunes. Checks, verifications and exports are batches too."""
    return bool(db.scalar(select(exists().where(requests.c.batch_id == batch, _IS_BUILD))))


def latest_builds(db: Connection) -> int | None:
    """The latest batch of builds or tunes."""
    batch: int | None = db.scalar(select(func.max(requests.c.batch_id)).where(_IS_BUILD))
    return batch


def unfinished_batches(db: Connection) -> list[int]:
    waiting = select(needs.c.batch_id).join(jobs).where(jobs.c.state.in_(UNFINISHED))
    return sorted(db.scalars(waiting.distinct()))


def list_batches(db: Connection, limit: int) -> list[BatchInfo]:
    """The latest batches and all that are unfinished, newest first."""
    chosen = {*db.scalars(select(batches.c.id).order_by(batches.c.id.desc()).limit(limit))}
    state = case((requests.c.cancelled, "cancelled"), else_=_STATUS)
    rows = db.execute(
        select(
            batches,
            func.min(requests.c.kind).label("kind"),
            func.count().label("requests"),
            func.count().filter(state.in_(UNFINISHED)).label("unfinished"),
            func.count().filter(state.in_(("failed", "no_fit"))).label("failed"),
            func.count().filter(state == "queued", jobs.c.attempt == 0).label("untouched"),
        )
        .join_from(batches, requests)
        .join(jobs)
        .where(batches.c.id.in_(chosen.union(unfinished_batches(db))))
        .group_by(batches.c.id)
        .order_by(batches.c.id.desc())
    )
    return [
        BatchInfo(
            row.id, row.name, row.kind, _status(row), row.requests, row.unfinished, row.failed, row.created_at
        )
        for row in rows
    ]


def list_jobs(db: Connection, batch: int) -> list[JobInfo]:
    """Every job that a batch's answers rest on."""
    own = requests.c.batch_id == batch
    names = {row.job_id: (row.model_name, row.target_name) for row in db.execute(select(requests).where(own))}
    error = func.coalesce(jobs.c.error, CHECK_FAILURE)
    columns = (jobs.c.attempt, jobs.c.worker, jobs.c.started_at, jobs.c.finished_at, error)
    listing = select(jobs.c.id, jobs.c.kind, _STATUS, *columns).where(jobs.c.id.in_(_tree(db, batch)))
    return [
        JobInfo(job, kind, state, *names.get(job, (None, None)), *rest)
        for job, kind, state, *rest in db.execute(listing.order_by(jobs.c.id))
    ]


def list_attempts(db: Connection, batch: int, job: int | None = None) -> list[Attempt]:
    columns = [attempts.c[name] for name in Attempt.__struct_fields__[2:]]
    listing = select(jobs.c.id, jobs.c.kind, *columns).join(attempts).where(jobs.c.id.in_(_tree(db, batch)))
    found: Sequence[Any] = db.execute(listing.order_by(jobs.c.id, attempts.c.number)).all()
    if job is not None and job not in db.scalars(_tree(db, batch)):
        raise UsageError(f"Batch {batch} has no job {job}. List them with: farm jobs {batch}")
    return [Attempt(*row) for row in found if job in (None, row.id)]


def _tree(db: Connection, batch: int) -> Select[Any]:
    require_batch(db, batch)
    return select(job_tree(jobs.c.id.in_(select(requests.c.job_id).where(requests.c.batch_id == batch))))


def _status(batch: Any) -> State:
    if batch.cancelled:
        return "cancelled"
    if batch.unfinished:
        return "queued" if batch.untouched == batch.requests else "running"
    return "failed" if batch.failed else "ok"
