"""Cycle counts that users have measured."""

from collections.abc import Iterable

from sqlalchemy import Connection, insert

from farm.records import SOURCES, Entry, Measurement
from farm.spec.errors import UsageError
from farm.store.columns import insert_new
from farm.store.tables import measurements, pins


def put_measurements(db: Connection, measured: Iterable[tuple[Entry, Measurement]]) -> None:
    """Store measurements and pin their artifacts, since the store cannot measure again."""
    rows = []
    for entry, count in measured:
        if not 0 < count.cycles < 2**63 or count.source not in SOURCES:
            raise UsageError(f"A measurement is a count above 0 from {' or '.join(SOURCES)}, unlike {count}.")
        rows.append(
            {
                "sha256": count.artifact,
                "target_id": entry.target_id,
                "source": count.source,
                "cycles": count.cycles,
            }
        )
    if rows:
        db.execute(insert(measurements), rows)
        db.execute(insert_new(db, pins), [{"sha256": row["sha256"]} for row in rows])
