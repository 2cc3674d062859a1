"""Bounded questions for pages, each of which must stay quick however large the store grows."""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, func, select

from farm.records import UNFINISHED
from farm.store.tables import artifacts, batches, jobs, requests

_IS_BUILD = requests.c.kind.in_(("build", "tune"))


class Series(NamedTuple):
    """The runs of one name."""

    name: str
    runs: int


class KnownModel(NamedTuple):
    name: str
    targets: int
    requests: int


def run_ids(db: Connection, name: str | None, before: int | None, limit: int) -> list[int]:
    """The runs of one name or of all, newest first."""
    query = select(batches.c.id).where(batches.c.name == name if name else batches.c.name.is_not(None))
    query = query.where(batches.c.id < before) if before else query
    return list(db.scalars(query.order_by(batches.c.id.desc()).limit(limit)))


def is_run(db: Connection, batch: int) -> bool:
    return db.scalar(select(batches.c.name).where(batches.c.id == batch)) is not None


def unfinished_jobs(db: Connection) -> Counter[str]:
    """How many jobs are in each unfinished state."""
    by_state = select(jobs.c.state, func.count()).where(jobs.c.state.in_(UNFINISHED)).group_by(jobs.c.state)
    return Counter(dict(db.execute(by_state).all()))


def find_series(db: Connection, text: str, limit: int) -> list[Series]:
    """The names of runs that hold the text, those with the most runs first."""
    query = select(batches.c.name, func.count()).where(_holds(batches.c.name, text)).group_by(batches.c.name)
    query = query.order_by(func.count().desc(), func.max(batches.c.id).desc())
    return [Series(*row) for row in db.execute(query.limit(limit))]


def find_models(db: Connection, text: str, limit: int) -> list[KnownModel]:
    """The models whose name holds the text, or that were built for a target whose name does."""
    name, target = requests.c.model_name, requests.c.target_name
    query = select(name, func.count(target.distinct()), func.count())
    query = query.where(_IS_BUILD, _holds(name, text) | _holds(target, text))
    return [KnownModel(*row) for row in db.execute(query.group_by(name).order_by(name).limit(limit))]


def find_artifacts(db: Connection, start: str, limit: int) -> list[str]:
    """The ids that start so."""
    matching = select(artifacts.c.sha256).where(artifacts.c.sha256.between(start, start.ljust(64, "f")))
    return list(db.scalars(matching.distinct().limit(limit)))


def model_requests(
    db: Connection, model: str, before: int | None, limit: int
) -> dict[int, tuple[int, str | None]]:
    """A model's latest requests, each with its batch and that batch's name if it is a run."""
    query = select(requests.c.id, batches.c.id, batches.c.name).join_from(requests, batches)
    query = query.where(_IS_BUILD, requests.c.model_name == model)
    query = query.where(requests.c.id < before) if before else query
    found = db.execute(query.order_by(requests.c.id.desc()).limit(limit))
    return {request: (batch, name) for request, batch, name in found}


def _holds(column: ColumnElement[str], text: str) -> ColumnElement[bool]:
    return column.icontains(text, autoescape=True)
