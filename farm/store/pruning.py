"""Deleting old batches, and whatever only they needed. This needs a transaction that runs alone."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from msgspec import Struct
from sqlalchemy import Column, Connection, delete, exists, func, select

from farm.store.activity import unfinished_batches
from farm.store.batches import unname
from farm.store.columns import Now, chunks, insert_new
from farm.store.database import Store
from farm.store.tables import (
    artifacts,
    batches,
    blobs,
    block_configs,
    dependencies,
    job_blobs,
    jobs,
    models,
    pins,
    requests,
    workers,
)


class Retention(Struct, frozen=True):
    older_than: timedelta | None
    max_size: int | None  # of all blobs
    keep_runs: int  # of each name, whatever their age and size


class Pruned(Struct, frozen=True):
    batches: int
    jobs: int
    artifacts: int
    blobs: int
    freed_bytes: int
    kept_bytes: int
    dry_run: bool


class _Kept:
    """The jobs and blobs that some answers rest on."""

    def __init__(self, db: Connection) -> None:
        self._children = _grouped(db, dependencies.c.parent_id, dependencies.c.child_id)
        self._held = _grouped(db, job_blobs.c.job_id, job_blobs.c.sha256)
        self.sizes = dict(db.execute(select(blobs.c.sha256, blobs.c.size)).all())
        self.jobs: set[int] = set()
        self.blobs: set[str] = set()
        self.size = 0

    def add(self, roots: Iterable[int], max_size: int | None = None) -> bool:
        """Keep these jobs too, unless that would go over the size."""
        new_jobs, pending = set(), list(roots)
        while pending:
            job = pending.pop()
            if job not in self.jobs and job not in new_jobs:
                new_jobs.add(job)
                pending += self._children[job]
        new_blobs = {blob for job in new_jobs for blob in self._held[job]} - self.blobs
        size = self.size + sum(self.sizes.get(blob, 0) for blob in new_blobs)
        if max_size is not None and size > max_size:
            return False
        self.jobs |= new_jobs
        self.blobs |= new_blobs
        self.size = size
        return True


def prune(db: Connection, policy: Retention, dry_run: bool) -> Pruned:
    pinned = _pinned_jobs(db)
    kept = _Kept(db)
    kept.add(pinned)
    old_batches = _choose_batches(db, policy, kept)
    old_jobs = set(db.scalars(select(jobs.c.id))) - kept.jobs
    old_blobs = set(kept.sizes) - kept.blobs
    old_artifacts = old_jobs.intersection(db.scalars(select(artifacts.c.job_id)))
    if not dry_run:
        _delete_batches(db, old_batches, pinned)
        _delete(db, jobs.c.id, old_jobs)
        _delete(db, blobs.c.sha256, old_blobs)
        requested = exists().where(requests.c.model_sha256 == models.c.sha256)
        built = exists().where(artifacts.c.model_sha256 == models.c.sha256)
        db.execute(delete(models).where(~requested, ~built))
        db.execute(delete(block_configs).where(block_configs.c.toolchain.not_in(select(jobs.c.toolchain))))
        db.execute(delete(workers).where(workers.c.expires_at < Now()))
    counts = len(old_batches), len(old_jobs), len(old_artifacts), len(old_blobs)
    return Pruned(*counts, sum(kept.sizes.values()) - kept.size, kept.size, dry_run)


def pin(db: Connection, artifact: str) -> None:
    db.execute(insert_new(db, pins), {"sha256": artifact})


def unpin(db: Connection, artifact: str) -> None:
    db.execute(delete(pins).where(pins.c.sha256 == artifact))


def _choose_batches(db: Connection, policy: Retention, kept: _Kept) -> set[int]:
    """Keep the protected batches, then others from the newest back while the bounds allow. Give the rest."""
    roots = _grouped(db, requests.c.batch_id, requests.c.job_id)
    protected = _protected(db, policy.keep_runs)
    kept.add(job for batch in protected for job in roots[batch])
    now = db.execute(select(Now())).scalar_one()
    history = select(batches.c.id, batches.c.created_at).order_by(batches.c.id.desc())
    ages = {batch: now - created_at for batch, created_at in db.execute(history) if batch not in protected}
    old = set(ages)
    for batch, age in ages.items():
        too_old = policy.older_than is not None and age > policy.older_than
        if too_old or not kept.add(roots[batch], policy.max_size):
            break
        old.remove(batch)
    return old


def _protected(db: Connection, keep_runs: int) -> set[int]:
    recency = func.row_number().over(partition_by=batches.c.name, order_by=batches.c.id.desc())
    is_run = batches.c.name.is_not(None) & ~batches.c.cancelled
    runs = select(batches.c.id, recency.label("recency")).where(is_run).subquery()
    latest = select(runs.c.id).where(runs.c.recency <= keep_runs)
    watched = select(batches.c.id).where(batches.c.watched_until > Now())
    return {*unfinished_batches(db), *db.scalars(latest), *db.scalars(watched)}


def _pinned_jobs(db: Connection) -> list[int]:
    return list(db.scalars(select(artifacts.c.job_id).where(artifacts.c.sha256.in_(select(pins.c.sha256)))))


def _delete_batches(db: Connection, old: set[int], pinned_jobs: Iterable[int]) -> None:
    """Delete batches. The first request for a pinned artifact names it, so that stays, outside any run."""
    first = select(func.min(requests.c.id)).where(~requests.c.cancelled).group_by(requests.c.job_id)
    naming = {
        request
        for chunk in chunks(pinned_jobs)
        for request in db.scalars(first.where(requests.c.job_id.in_(chunk)))
    }
    members = _grouped(db, requests.c.batch_id, requests.c.id)
    remnants = {batch for batch in old if naming.intersection(members[batch])}
    _delete(db, batches.c.id, old - remnants)
    for batch in remnants:
        _delete(db, requests.c.id, set(members[batch]) - naming)
        unname(db, batch)


def _grouped(db: Connection, key: Column[Any], value: Column[Any]) -> defaultdict[int, list[Any]]:
    groups = defaultdict(list)
    for owner, member in db.execute(select(key, value)):
        groups[owner].append(member)
    return groups


def _delete(db: Connection, column: Column[Any], values: Iterable[object]) -> None:
    for chunk in chunks(values):
        db.execute(delete(column.table).where(column.in_(chunk)))


def shrink(store: Store) -> None:
    """Give a SQLite store's free pages back to the file system. PostgreSQL's autovacuum reuses its own."""
    if store.is_sqlite:
        with store.read() as db:
            driver = db.connection.driver_connection
            assert driver
            # Unlike `execute`, this steps the pragma to its end.
            driver.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")
