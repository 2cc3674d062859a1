"""Access for users' own SQL and for pages. The database itself refuses writes; no text is inspected."""

import sqlite3
import time
from decimal import Decimal
from typing import Any

from sqlalchemy import event

from farm.records import Rows
from farm.spec.errors import UsageError
from farm.store.database import Store
from farm.store.schema import open_store

MAX_ROWS = 1_000_000
MAX_SECONDS = 60

_SQLITE_READS = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)


def open_read_only(url: str) -> Store:
    """The store at this URL, through connections that cannot write."""
    store = open_store(url)
    store.close()  # the connections that it has made so far could
    if store.is_sqlite:
        event.listen(store.engine, "connect", lambda made, _: made.execute("PRAGMA query_only = ON"))
    else:
        store.engine.update_execution_options(postgresql_readonly=True)
    return store


def run_query(store: Store, sql: str) -> Rows:
    with store.read() as db:
        connection = db.connection.driver_connection
        try:
            return _fetch((_sqlite_cursor if store.is_sqlite else _postgresql_cursor)(connection), sql)
        except (db.dialect.loaded_dbapi.Error, UnicodeError) as error:
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            raise UsageError(
                f"The database refused the query: {reason}. It takes one read-only SELECT of up to "
                f"{MAX_SECONDS} s; see farm sql --help for the views."
            ) from None
        finally:
            db.invalidate()  # whatever the query did to its session ends with it


def _sqlite_cursor(connection: Any) -> Any:
    deadline = time.monotonic() + MAX_SECONDS
    connection.execute("PRAGMA query_only = ON")
    # query_only alone would let ATTACH and VACUUM INTO write other files.
    connection.set_authorizer(
        lambda action, *_: sqlite3.SQLITE_OK if action in _SQLITE_READS else sqlite3.SQLITE_DENY
    )
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
    return connection.cursor()


def _postgresql_cursor(connection: Any) -> Any:
    connection.execute(f"SET TRANSACTION READ ONLY; SET LOCAL statement_timeout = '{MAX_SECONDS}s'")
    connection.execute("SET LOCAL cursor_tuple_fraction = 1")  # plan for reading every row, not the first few
    # A server-side cursor takes one SELECT, so no COMMIT can end the read-only transaction.
    return connection.cursor(name="query")


def _fetch(cursor: Any, sql: str) -> Rows:
    try:
        cursor.execute(sql)
        rows = cursor.fetchmany(MAX_ROWS + 1)
        columns = tuple(column[0] for column in cursor.description or ())
    finally:
        cursor.close()
    if not columns:
        raise UsageError("The query is empty. Give a SELECT; see farm sql --help for the views.")
    if len(rows) > MAX_ROWS:
        raise UsageError(f"The query gives more than {MAX_ROWS:,} rows. Add WHERE or LIMIT.")
    return Rows(_distinct(columns), [tuple(map(_plain, row)) for row in rows])


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    """The columns' names, made distinct. A join can repeat a name, and a JSON object cannot."""
    distinct: list[str] = []
    for name in names:
        while name in distinct:
            name += "_"
        distinct.append(name)
    return tuple(distinct)


def _plain(value: object) -> object:
    """A cell as a value that JSON and CSV can hold. PostgreSQL gives sums and averages as decimals."""
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    return value.hex() if isinstance(value, bytes) else str(value)
