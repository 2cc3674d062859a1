"""What compiled files have scored on data sets."""

from collections.abc import Iterable

from sqlalchemy import ColumnElement, Connection, insert, select

from farm.spec.scores import Evaluation
from farm.store.tables import artifacts, scores

_FIELDS = [column.name for column in scores.c if column.name not in ("id", "created_at")]


def put_scores(db: Connection, evaluations: Iterable[Evaluation]) -> None:
    for each in evaluations:
        db.execute(insert(scores), {field: getattr(each, field) for field in _FIELDS})


def own_score(field: str) -> ColumnElement[float]:
    """For a query of artifacts: a figure of the score on the data set that the build was asked with."""
    own = scores.c.artifact == artifacts.c.sha256, scores.c.data_id == artifacts.c.data_id
    of_source = (scores.c.source == artifacts.c.model_sha256) | scores.c.source.is_(None)
    latest = select(scores.c[field]).where(*own, of_source).order_by(scores.c.id.desc()).limit(1)
    return latest.scalar_subquery().label(field)
