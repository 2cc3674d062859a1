"""The devices that workers offer, and the queues that wait for them."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import ColumnElement, Connection, exists, func, select

from farm.spec.jobs import ANY_WORKER
from farm.store.columns import Now, insert_new
from farm.store.tables import attempts, devices, jobs, needs, requests, workers

FAULTED = "faulted"  # how an attempt ends if its device failed, and another is left to try


def announce_device(db: Connection, worker: str, runner: str, targets: Mapping[str, str]) -> None:
    """`targets` has the name of each queue that it serves."""
    rows = [{"queue": queue, "target_name": name} for queue, name in targets.items()]
    db.execute(insert_new(db, devices), [row | {"worker": worker, "runner": runner} for row in rows])


def served_queues(db: Connection, toolchain: str) -> set[str]:
    alive = workers.c.toolchain == toolchain, workers.c.expires_at > Now()
    return set(db.scalars(select(devices.c.queue).join(workers).where(*alive)))


def stranded_targets(db: Connection, batch: int, served: set[str]) -> list[str]:
    """The names of the targets whose devices a batch waits for in vain, if it has nothing else to do."""
    ready = needs.c.batch_id == batch, jobs.c.state.in_(("queued", "running"))
    queues = set(db.scalars(select(jobs.c.queue).join(needs).where(*ready).distinct()))
    if not queues or queues & {ANY_WORKER, *served}:
        return []
    names = select(func.min(requests.c.target_name)).group_by(requests.c.target_id)
    return sorted(db.scalars(names.where(requests.c.batch_id == batch, requests.c.target_id.in_(queues))))


def has_faulted(job: Any, worker: Any) -> ColumnElement[bool]:
    """Whether a worker's device has failed at a job, which is a row of `jobs` or of an alias."""
    own = attempts.c.job_id == job.c.id, attempts.c.worker == worker, attempts.c.ending == FAULTED
    return exists().where(*own).correlate_except(attempts)


def has_other_device(job: Any, worker: Any) -> ColumnElement[bool]:
    """Whether another worker's device is alive, and has yet to fail at a job."""
    return (
        exists()
        .where(devices.c.queue == job.c.queue, devices.c.worker == workers.c.name, workers.c.name != worker)
        .where(workers.c.toolchain == job.c.toolchain, workers.c.expires_at > Now())
        .where(~has_faulted(job, workers.c.name))
        .correlate_except(devices, workers)
    )
