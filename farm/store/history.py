"""Reading runs and artifacts back, through the same views that users query."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, DateTime, TableClause, column, func, select, table

from farm.records import UNFINISHED, Detail, Entry, Run, Yardsticks
from farm.spec.build import Checks
from farm.spec.errors import UsageError
from farm.spelling import unknown
from farm.store.blobs import file_kinds
from farm.store.columns import Json, UserText, chunks
from farm.store.layers import layers_of
from farm.store.tables import artifacts, batches, jobs, requests, targets, toolchains
from farm.store.verdicts import failures_of

_TYPES: dict[str, Any] = {
    "requested_at": DateTime,
    "model": UserText,
    "target": UserText,
    "unpriced": Json(tuple[str, ...]),
}
_CHECKS = set(Checks.__struct_fields__)
_RUN_REFERENCE = re.compile(r"((?P<name>.+)@)?(?P<id>\d{1,18})|(?P<series>.+)~(?P<back>\d{1,9})", re.A | re.S)
_NEWEST_RUN = select(batches.c.id).where(batches.c.name.is_not(None)).order_by(batches.c.id.desc()).limit(1)


def _view(name: str) -> TableClause:
    return table(name, *(column(field, _TYPES.get(field)) for field in (*Entry.__struct_fields__, "run_id")))


_results, _artifacts, _withheld = _view("v_results"), _view("v_artifacts"), _view("v_withheld")


def _entries(db: Connection, view: TableClause, *conditions: ColumnElement[bool]) -> list[Entry]:
    query = select(*(view.c[field] for field in Entry.__struct_fields__)).where(*conditions)
    return [Entry(*row) for row in db.execute(query.order_by(view.c.request_id)).all()]


def artifact_entries(db: Connection, only: Iterable[str] | None = None) -> list[Entry]:
    """Each artifact under every model, target and estimator that it is known by, oldest first.

    A withheld artifact is among them only if `only` names it, and then has the status "failed".
    """
    if only is None:
        return _entries(db, _artifacts)
    return [
        entry
        for chunk in chunks(only)
        for view in (_artifacts, _withheld)
        for entry in _entries(db, view, view.c.artifact.in_(chunk))
    ]


def request_entries(db: Connection, ids: Iterable[int]) -> list[Entry]:
    return [
        entry for chunk in chunks(ids) for entry in _entries(db, _results, _results.c.request_id.in_(chunk))
    ]


def group_of(db: Connection, entry: Entry) -> list[Entry]:
    """The results that were tuned together with this one, itself included."""
    batch = select(requests.c.batch_id).where(requests.c.id == entry.request_id).scalar_subquery()
    alike = _entries(db, _results, _results.c.run_id == batch, _results.c.target == entry.target)
    return [each for each in alike if (each.options, each.target_id) == (entry.options, entry.target_id)]


def latest_results(db: Connection, finished: bool = False) -> list[Entry]:
    """The last request that was not withdrawn, for each model's name and each target, oldest first."""
    passed_over = ("cancelled", *(UNFINISHED if finished else ()))
    last = (
        select(func.max(requests.c.id))
        .join_from(requests, jobs)
        .where(
            requests.c.kind.in_(("build", "tune")), ~requests.c.cancelled, jobs.c.state.not_in(passed_over)
        )
        .group_by(requests.c.model_name, requests.c.target_name, requests.c.target_id)
    )
    return _entries(db, _results, _results.c.request_id.in_(last))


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


def read_yardsticks(db: Connection, run: int) -> dict[int, Yardsticks]:
    """Those of each build in a run."""
    query = select(artifacts.c.id, targets.c.spec, artifacts.c.against_vela).join_from(artifacts, targets)
    query = query.join(requests, requests.c.job_id == artifacts.c.job_id).where(requests.c.batch_id == run)
    return {build: Yardsticks(target.core_clock, rival) for build, target, rival in db.execute(query)}


def read_details(db: Connection, entries: Sequence[Entry]) -> list[Detail]:
    query = (
        select(artifacts, targets.c.spec, toolchains.c.vela, toolchains.c.litert, jobs.c.worker)
        .join_from(artifacts, targets)
        .join_from(artifacts, toolchains)
        .join_from(artifacts, jobs)
    )
    details, kinds = [], file_kinds(db, {entry.model_sha256 or "" for entry in entries})
    for entry in entries:
        row = db.execute(query.where(artifacts.c.id == entry.build_id)).one()
        failed = failures_of(db, row.sha256) if entry.error else {}
        details.append(
            Detail(
                entry,
                target=row.spec,
                vela_version=row.vela,
                litert_version=row.litert,
                built_at=row.created_at,
                built_by=row.worker,
                checks=replace(row.checks, **{name: failed[name] for name in failed.keys() & _CHECKS}),
                input_overwritten=row.input_overwritten,
                notes=(*filter(None, [entry.error]), *row.notes),
                front=row.front,
                placements=row.placements,
                layers=layers_of(db, row.id),
                repairs=row.repairs,
                against_vela=row.against_vela,
                source_kind=kinds.get(entry.model_sha256 or "", "tflite"),
            )
        )
    return details
