"""Reading runs and artifacts back, through the same views that users query."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, DateTime, TableClause, column, func, select, table

from farm.spec.errors import UsageError
from farm.spec.records import Detail, Entry, Run
from farm.spec.spelling import unknown
from farm.store.columns import UserText, chunks
from farm.store.layers import layers_of
from farm.store.tables import artifacts, batches, jobs, requests, targets, toolchains

_TYPES: dict[str, Any] = {"requested_at": DateTime, "model": UserText, "target": UserText}
_RUN_REFERENCE = re.compile(r"((?P<name>.+)@)?(?P<id>\d{1,18})|(?P<series>.+)~(?P<back>\d{1,9})", re.A | re.S)
_NEWEST_RUN = select(batches.c.id).where(batches.c.name.is_not(None)).order_by(batches.c.id.desc()).limit(1)


def _view(name: str) -> TableClause:
    return table(name, *(column(field, _TYPES.get(field)) for field in (*Entry.__struct_fields__, "run_id")))


_results, _artifacts = _view("v_results"), _view("v_artifacts")


def _entries(db: Connection, view: TableClause, *conditions: ColumnElement[bool]) -> list[Entry]:
    query = select(*(view.c[field] for field in Entry.__struct_fields__)).where(*conditions)
    return [Entry(*row) for row in db.execute(query.order_by(view.c.request_id)).all()]


def artifact_entries(db: Connection, only: Iterable[str] | None = None) -> list[Entry]:
    """Each artifact under every model, target and estimator that it is known by, oldest first."""
    if only is None:
        return _entries(db, _artifacts)
    return [
        entry
        for chunk in chunks(only)
        for entry in _entries(db, _artifacts, _artifacts.c.artifact.in_(chunk))
    ]


def latest_results(db: Connection) -> list[Entry]:
    """The last request that ran to its end, for each model and target by name."""
    ended = _results.alias()
    last = select(func.max(ended.c.request_id)).where(ended.c.status.in_(("ok", "no_fit", "failed")))
    return _entries(db, _results, _results.c.request_id.in_(last.group_by(ended.c.model, ended.c.target)))


def known_names(db: Connection, kind: str) -> list[str]:
    """The names of every "model", or every "target", that has been asked for."""
    return list(db.scalars(select(requests.c[f"{kind}_name"]).distinct()))


def find_run(db: Connection, reference: str) -> int | None:
    """The id of `NAME` (its latest run), `NAME~N` (N runs before that), `NAME@ID` or `ID`."""
    found: int | None = db.scalar(_NEWEST_RUN.where(batches.c.name == reference))
    if found or not (match := _RUN_REFERENCE.fullmatch(reference)):
        return found
    if match["series"]:
        query = _NEWEST_RUN.where(batches.c.name == match["series"]).offset(int(match["back"]))
    else:
        query = _NEWEST_RUN.where(batches.c.id == int(match["id"]))
        query = query.where(batches.c.name == match["name"]) if match["name"] else query
    return db.execute(query).scalar()


def starts_an_artifact(db: Connection, prefix: str) -> bool:
    return bool(db.scalar(select(artifacts.c.id).where(artifacts.c.sha256.startswith(prefix)).limit(1)))


def no_such_run(db: Connection, reference: str) -> UsageError:
    names = db.scalars(select(batches.c.name).where(batches.c.name.is_not(None)).distinct())
    return UsageError(unknown("run", reference, names))


def latest_run(db: Connection) -> int:
    if (run := db.scalar(_NEWEST_RUN)) is None:
        raise UsageError("The store has no runs yet. Make one with: farm sweep MANIFEST")
    return int(run)


def earlier_runs(db: Connection, run: Run, limit: int) -> list[int]:
    """The runs of the same name before this one, newest first. Cancelled runs are passed over."""
    query = select(batches.c.id).where(
        batches.c.name == run.name, batches.c.id < run.id, ~batches.c.cancelled
    )
    return list(db.scalars(query.order_by(batches.c.id.desc()).limit(limit)))


def read_run(db: Connection, run: int) -> Run:
    batch = db.execute(select(batches).where(batches.c.id == run)).one()
    return Run(run, batch.name, batch.created_at, tuple(_entries(db, _results, _results.c.run_id == run)))


def read_details(db: Connection, entries: Sequence[Entry]) -> list[Detail]:
    query = (
        select(artifacts, targets.c.spec, toolchains.c.vela, toolchains.c.litert, jobs.c.worker)
        .join_from(artifacts, targets)
        .join_from(artifacts, toolchains)
        .join_from(artifacts, jobs)
    )
    details = []
    for entry in entries:
        row = db.execute(query.where(artifacts.c.id == entry.build_id)).one()
        details.append(
            Detail(
                entry,
                target=row.spec,
                vela_version=row.vela,
                litert_version=row.litert,
                built_at=row.created_at,
                built_by=row.worker,
                checks=row.checks,
                input_overwritten=row.input_overwritten,
                notes=row.notes,
                front=row.front,
                placements=row.placements,
                layers=layers_of(db, row.id),
            )
        )
    return details
