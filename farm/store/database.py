"""Connections and transactions."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url

from farm.spec.errors import UnavailableError, UsageError

_SQLITE_BUSY_SECONDS = 60
_OLDEST_SQLITE = (3, 35)  # the first with RETURNING
_POSTGRESQL_DEFAULTS = {
    "client_encoding": "utf8",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
_GRAPH_LOCK = int.from_bytes(b"npu-farm")
_REFUSALS = ("42501", "25006")  # PostgreSQL's codes for a role without the right, and for a read-only server

# A mistyped URL, or libpq's keywords. Taken for a path, it would become a file named after the password.
_NOT_A_PATH = re.compile(r"^(postgres|sqlite)[\w+]*:|:[^/\\]*@|(^|\s)(host|dbname|user|password) ?=")
# SQLAlchemy ends a password at its first @, and would show the rest as the host or the database.
_AT_IN_PASSWORD = re.compile(r"^postgres[^:]*://([^:/]*:[^@]*@.*@|.*[?&]password=.*@)")


class Store:
    """A database, reached through transactions. Threads may share it."""

    def __init__(self, url: str, *, ping: bool = True) -> None:
        """The store at a URL. `ping` tests each connection first, which a caller that retries can skip."""
        try:
            self.url = _parse_url(url)
            self.is_sqlite = self.url.get_backend_name() == "sqlite"
            self.engine = _sqlite_engine(self.url) if self.is_sqlite else _postgresql_engine(self.url, ping)
        except (exc.ArgumentError, ValueError):  # their messages may quote the password
            raise UsageError(
                "The database setting (--db or FARM_DB) must be a file, or a URL like postgresql://USER@HOST/NAME."
            ) from None

    def __str__(self) -> str:
        """The URL with no password, which may also stand in its query."""
        return self.url.set(query={}).render_as_string(hide_password=True)

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._connect() as db:
            yield db

    @contextmanager
    def write(self, *, shared: bool = False, idle_seconds: int = 10) -> Iterator[Connection]:
        """A transaction that commits if the block ends well.

        It runs alone, so it may look at jobs and blobs and then rely on what it saw. Shared transactions,
        which claim and finish jobs, run beside each other on PostgreSQL and rely on row locks.
        """
        with self._connect() as db:
            if self.is_sqlite:
                db.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                lock = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
                # The server ends the transaction of a client that froze, or its locks would stop the farm.
                limit = f"set_config('idle_in_transaction_session_timeout', '{idle_seconds}s', true)"
                db.exec_driver_sql(f"SELECT {limit}, {lock}({_GRAPH_LOCK})")
            yield db
            db.commit()

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        try:
            with self.engine.connect() as db:
                yield db
        except exc.DBAPIError as error:
            if _is_environmental(error):
                reason = str(error.orig).strip().partition("\n")[0]
                raise UnavailableError(f"Cannot use the database {self}: {reason}") from None
            raise


def _is_environmental(error: exc.DBAPIError) -> bool:
    """Whether the fault lies with the database or the way to it, and not with our statement."""
    return (
        # SQLite reports a damaged or foreign file as a bare DatabaseError.
        type(error) in (exc.OperationalError, exc.DatabaseError)
        or error.connection_invalidated
        or error.statement is None  # it came while connecting or committing
        or getattr(error.orig, "sqlstate", None) in _REFUSALS
    )


def _parse_url(text: str) -> URL:
    if "://" not in text and _NOT_A_PATH.search(text):
        raise ValueError
    if _AT_IN_PASSWORD.search(text):
        raise UsageError("Write an @ in the database's password as %40.")
    url = make_url(text) if "://" in text else URL.create("sqlite", database=text)
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg", query=_POSTGRESQL_DEFAULTS | dict(url.query))
    if url.get_backend_name() != "sqlite":
        raise UsageError(f"The database must be SQLite or PostgreSQL, not {url.get_backend_name()}.")
    if url.database in (None, "", ":memory:"):
        raise UsageError("A SQLite store must be a file, as in sqlite:///farm.db.")
    file = Path(os.path.expanduser(url.database))  # noqa: PTH111 (Path's own raises for an unknown user)
    return url.set(drivername="sqlite", database=str(file.absolute()))


def _postgresql_engine(url: URL, ping: bool) -> Engine:
    engine = create_engine(url, pool_pre_ping=ping, max_overflow=-1, hide_parameters=True)

    @event.listens_for(engine, "do_execute")
    def choose_format(cursor: Any, _statement: str, _parameters: Any, context: Any) -> None:
        """Fetch blobs in binary. In hexadecimal they take four times as long."""
        if context and context.execution_options.get("binary_results"):
            cursor.format = engine.dialect.loaded_dbapi.pq.Format.BINARY

    return engine


def _sqlite_engine(url: URL) -> Engine:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise UsageError(f"This Python has SQLite {sqlite3.sqlite_version}, and a store needs 3.35 or later.")
    folder = Path(str(url.database)).parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make the folder {folder} for the store: {error.strerror}.") from None
    # With no isolation level the driver begins no transaction of its own, so `write` can say how.
    connect_args = {"timeout": _SQLITE_BUSY_SECONDS, "isolation_level": None}
    engine = create_engine(url, connect_args=connect_args, max_overflow=-1, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: Any) -> None:
        connection.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL")

    return engine
