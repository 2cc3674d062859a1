"""Cycle counts that users have measured."""

from sqlalchemy import Connection, insert

from farm.spec.errors import UsageError
from farm.spec.records import SOURCES, Entry, Measurement
from farm.store.pruning import pin
from farm.store.tables import measurements


def put_measurement(db: Connection, entry: Entry, measurement: Measurement) -> None:
    """The artifact is pinned, since a measurement cannot be made again from the store."""
    if not 0 < measurement.cycles < 2**63 or measurement.source not in SOURCES:
        raise UsageError(
            f"A measurement is a count above 0 from {' or '.join(SOURCES)}, unlike {measurement}."
        )
    row = {"sha256": entry.artifact, "target_id": entry.target_id}
    db.execute(insert(measurements), row | {"source": measurement.source, "cycles": measurement.cycles})
    pin(db, entry.artifact or "")
