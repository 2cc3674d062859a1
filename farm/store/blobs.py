"""Bytes, stored once under their SHA-256."""

from collections.abc import Iterable, Mapping

from sqlalchemy import Connection, delete, func, select, update

from farm.spec.errors import DamagedBlobError
from farm.spec.file_kinds import HEAD_BYTES, FileKind, kind_of
from farm.spec.jobs import sha256
from farm.store.columns import chunks, insert_new
from farm.store.database import Store
from farm.store.tables import blobs, dependencies, job_blobs, jobs


def read_blob(store: Store, blob: str) -> bytes:
    """A blob's bytes, checked. A damaged one is dropped with the answers that rest on it."""
    with store.read() as db:
        data = intact_blob(db, blob)
    if data is None:
        with store.write() as db:
            data = intact_blob(db, blob)  # somebody else may have just stored it again
            if data is None:
                _forget(db, blob)
    if data is None:
        raise DamagedBlobError(
            f"Blob {blob[:12]} in the store was damaged or missing. Building its model again restores it."
        )
    return data


def file_kinds(db: Connection, wanted: Iterable[str]) -> dict[str, FileKind]:
    """The kinds of those blobs that are model files, without fetching them."""
    heads = select(blobs.c.sha256, func.substr(blobs.c.data, 1, HEAD_BYTES))
    rows = (row for chunk in chunks(wanted) for row in db.execute(heads.where(blobs.c.sha256.in_(chunk))))
    return {blob: kind for blob, head in rows if (kind := kind_of(bytes(head or b"")))}


def upload(store: Store, contents: Mapping[str, bytes]) -> None:
    """Send blobs ahead of the transaction that will hold them, so that a slow link blocks nobody else."""
    with store.read() as db:
        put_blobs(db, contents)
        db.commit()


def upload_one(store: Store, data: bytes) -> str:
    upload(store, {(blob := sha256(data)): data})
    return blob


def put_blobs(db: Connection, contents: Mapping[str, bytes]) -> None:
    """Store each value under its key, which is its SHA-256. What is there already is not sent again."""
    for chunk in chunks(sorted(contents)):  # in one order, so that two writers cannot deadlock
        stored = set(db.scalars(select(blobs.c.sha256).where(blobs.c.sha256.in_(chunk))))
        for blob in chunk:
            if blob not in stored:
                data = contents[blob]
                db.execute(insert_new(db, blobs), {"sha256": blob, "size": len(data), "data": data})


def hold_blobs(db: Connection, holders: Iterable[tuple[int, str]]) -> None:
    """Keep each blob for as long as the job beside it is kept."""
    if rows := [{"job_id": job, "sha256": blob} for job, blob in holders]:
        db.execute(insert_new(db, job_blobs), rows)


def holds_blobs(db: Connection, job: int, names: Iterable[str]) -> bool:
    """Whether all these blobs are stored, and kept for the job."""
    held = select(blobs.c.sha256).join(job_blobs, job_blobs.c.sha256 == blobs.c.sha256)
    wanted = set(names)
    return not wanted or wanted <= set(db.scalars(held.where(job_blobs.c.job_id == job)))


def intact_blob(db: Connection, blob: str) -> bytes | None:
    data = db.scalar(
        select(blobs.c.data).where(blobs.c.sha256 == blob).execution_options(binary_results=True)
    )
    return data if isinstance(data, bytes) and sha256(data) == blob else None


def _forget(db: Connection, blob: str) -> None:
    db.execute(delete(blobs).where(blobs.c.sha256 == blob))
    users = select(job_blobs.c.job_id).where(job_blobs.c.sha256 == blob).cte(recursive=True, nesting=True)
    users = users.union(select(dependencies.c.parent_id).where(dependencies.c.child_id == users.c.job_id))
    db.execute(update(jobs).where(jobs.c.id.in_(select(users)), jobs.c.state == "ok").values(key=None))
