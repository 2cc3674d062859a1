"""The answers to a batch's requests."""

from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Row, func, select

from farm.records import SOURCES, Result
from farm.spec.jobs import Outcome, TuneSummary
from farm.store.graph import OUTCOME_COLUMNS, outcome_of
from farm.store.measurements import latest_count
from farm.store.scores import own_score
from farm.store.tables import artifacts, jobs, requests
from farm.store.verdicts import CHECK_FAILURE, WITHHELD

_FIGURES = [column for column in artifacts.c if column.name in Result.__struct_fields__]
_COUNTS: list[ColumnElement[Any]] = [latest_count(source) for source in SOURCES]
_COUNTS += map(own_score, ("accuracy", "source_accuracy", "agreement", "output_error"))


def batch_results(db: Connection, batch: int) -> list[Result]:
    """One result for each request, in the order that they were submitted."""
    objection = func.coalesce(WITHHELD.c.error, CHECK_FAILURE).label("objection")
    rows = db.execute(
        select(requests, *OUTCOME_COLUMNS, artifacts.c.sha256, *_FIGURES, *_COUNTS, objection)
        .join_from(requests, jobs)
        .outerjoin(artifacts, artifacts.c.job_id == jobs.c.id)
        .outerjoin(WITHHELD, WITHHELD.c.build == artifacts.c.id)
        .where(requests.c.batch_id == batch)
        .order_by(requests.c.id)
    )
    return [_result(row) for row in rows]


def batch_models(db: Connection, batch: int) -> list[str | None]:
    """The blob of each request's model, in the same order. One that could not be read has none."""
    own = select(requests.c.model_sha256).where(requests.c.batch_id == batch)
    return list(db.scalars(own.order_by(requests.c.id)))


def job_outcome(db: Connection, job: int) -> Outcome | None:
    return outcome_of(db.execute(select(*OUTCOME_COLUMNS).where(jobs.c.id == job)).one())


def _result(row: Row[Any]) -> Result:
    fields = {
        "model": row.model_name,
        "target": row.target_name,
        "cached": row.cached,
        "batch": row.batch_id,
        "job": row.job_id,
    }
    if row.cancelled:
        error = f"Cancelled. Run it again with: farm retry {row.batch_id}"
        return Result(**fields, status="cancelled", cause="cancelled", error=error)
    if row.objection:
        return Result(**fields, status="failed", cause="model", error=row.objection)
    if row.sha256:
        fields |= {"artifact": row.sha256} | {
            each.name: getattr(row, each.name) for each in (*_FIGURES, *_COUNTS)
        }
        if row.kind == "tune":
            fields |= msgspec.structs.asdict(msgspec.json.decode(row.result, type=TuneSummary))
    return Result(**fields, status=row.state, cause=row.cause, error=row.error)
