"""Cycle counts that users or devices have measured."""

from collections.abc import Iterable

from sqlalchemy import ColumnElement, Connection, insert, select

from farm.records import SOURCES, Entry, Measurement, Source
from farm.spec.device import DeviceRun
from farm.spec.errors import UsageError
from farm.spec.jobs import target_id
from farm.store.columns import insert_new
from farm.store.tables import artifacts, measurements, pins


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


def put_runs(db: Connection, worker: str, runs: Iterable[DeviceRun]) -> None:
    for run in runs:
        build, result = run.subject.build, run.result
        row = {
            "sha256": build.artifact,
            "target_id": target_id(build.target),
            "source": result.source,
            "cycles": result.npu_cycles,
            "cpu_cycles": result.cpu_cycles,
            "cpu_instructions": result.cpu_instructions,
            "arena_bytes": result.arena_bytes,
            "estimated_cycles": run.subject.cycles,
            "estimated_by": run.subject.cycles_by,
            "firmware": result.firmware,
            "worker": worker,
            "difference": run.difference,
        }
        db.execute(insert(measurements), row)
        if result.npu_cycles:
            db.execute(insert_new(db, pins), {"sha256": build.artifact})


def latest_count(source: Source) -> ColumnElement[int]:
    """For a query of artifacts: what the views give as `board_cycles` or `fvp_cycles`."""
    own = measurements.c.sha256 == artifacts.c.sha256, measurements.c.target_id == artifacts.c.target_id
    counts = select(measurements.c.cycles).where(*own).filter_by(source=source, difference=None)
    return counts.order_by(measurements.c.id.desc()).limit(1).scalar_subquery().label(f"{source}_cycles")
