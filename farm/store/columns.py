"""Column types and SQL functions that behave alike on SQLite and PostgreSQL."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from importlib import import_module
from itertools import islice
from typing import Any, TypeVar

import msgspec
from sqlalchemy import BigInteger, Connection, DateTime, Dialect, Insert, Integer, Table, Text, TypeDecorator
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

T = TypeVar("T")

# SQLite numbers rows by itself only in a column declared INTEGER, which there has 64 bits.
Id = BigInteger().with_variant(Integer(), "sqlite")


class UserText(TypeDecorator[str]):
    """Text from files and file names, which may hold what PostgreSQL refuses: NUL, or half a character."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.encode(errors="replace").decode().replace("\0", "?")


class Json(TypeDecorator[Any]):
    """A value of the given Python type, stored as JSON text."""

    impl = Text
    cache_ok = True

    def __init__(self, value_type: Any) -> None:
        super().__init__()
        self.value_type = value_type

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else msgspec.json.encode(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else msgspec.json.decode(value, type=self.value_type)


class EncodedJson(TypeDecorator[bytes]):
    """JSON that the store passes on without decoding it."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: bytes | None, dialect: Dialect) -> str | None:
        return None if value is None else value.decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> bytes | None:
        return None if value is None else value.encode()


class Now(FunctionElement[datetime]):
    """The database's clock in UTC, moved by a number of seconds. Machines' own clocks are never compared."""

    type = DateTime()
    inherit_cache = True

    def __init__(self, seconds: Any = 0.0) -> None:
        super().__init__(seconds)


@compiles(Now, "sqlite")
def _sqlite_now(element: Now, compiler: SQLCompiler, **options: Any) -> str:
    seconds = compiler.process(element.clauses, **options)
    return f"strftime('%Y-%m-%d %H:%M:%f000', 'now', {seconds} || ' seconds')"


@compiles(Now, "postgresql")
def _postgresql_now(element: Now, compiler: SQLCompiler, **options: Any) -> str:
    seconds = compiler.process(element.clauses, **options)
    return f"(timezone('UTC', statement_timestamp()) + make_interval(secs => {seconds}))"


def upsert(db: Connection, table: Table) -> Any:
    """An INSERT that has the ON CONFLICT methods. Only the dialect in use is imported."""
    return import_module(f"sqlalchemy.dialects.{db.dialect.name}").insert(table)


def insert_new(db: Connection, table: Table) -> Insert:
    """An INSERT that skips rows which are there already."""
    statement: Insert = upsert(db, table).on_conflict_do_nothing()
    return statement


def chunks(values: Iterable[T]) -> Iterator[list[T]]:
    """Lists short enough for IN, since both databases bound the parameters of a statement."""
    remaining = iter(values)
    while chunk := list(islice(remaining, 5000)):
        yield chunk
