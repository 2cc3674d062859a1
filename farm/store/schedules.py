"""When each scheduled manifest is next due, by the database's clock."""

from datetime import datetime

from msgspec.structs import asdict
from sqlalchemy import Connection, delete, select, update

from farm.records import Schedule
from farm.store.columns import Now, upsert
from farm.store.tables import schedules


def now(db: Connection) -> datetime:
    return db.execute(select(Now())).scalar_one()


def list_schedules(db: Connection, due_only: bool = False) -> list[Schedule]:
    query = select(schedules).order_by(schedules.c.name)
    query = query.where(schedules.c.next_at <= Now()) if due_only else query
    return [Schedule(**row._asdict()) for row in db.execute(query)]


def put_schedule(db: Connection, schedule: Schedule) -> None:
    row = asdict(schedule)
    db.execute(upsert(db, schedules).values(row).on_conflict_do_update(index_elements=["name"], set_=row))


def delete_schedule(db: Connection, name: str) -> None:
    db.execute(delete(schedules).where(schedules.c.name == name))


def take_turn(db: Connection, due: Schedule, next_at: datetime) -> bool:
    """Move a schedule on. Of all who saw it due, exactly one is told True."""
    unmoved = update(schedules).where(schedules.c.name == due.name, schedules.c.next_at == due.next_at)
    return bool(db.execute(unmoved.values(next_at=next_at)).rowcount)
