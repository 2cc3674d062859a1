"""Creating a store, and keeping it at the revision that the code expects."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Column, Connection, MetaData, String, Table, insert, inspect, select

from farm.spec.errors import UnavailableError, UsageError
from farm.store.database import Store
from farm.store.tables import REVISION, metadata
from farm.store.views import create_views

if TYPE_CHECKING:
    from alembic.config import Config

_versions = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))


def open_store(url: str, *, ping: bool = True) -> Store:
    """The store at this URL. An empty database becomes one."""
    store = Store(url, ping=ping)
    revision = _create_if_empty(store)
    if revision != REVISION:
        raise UsageError(f"The store {store} is from an older npu-farm. Back it up and run: farm db upgrade")
    return store


def upgrade(store: Store) -> str:
    """Migrate in one transaction, and return the revision that the store had."""
    from alembic import command

    revision = _create_if_empty(store)
    with store.write() as db:
        command.upgrade(alembic_config(db), "head")
    return revision


def alembic_config(db: Connection) -> "Config":
    from alembic.config import Config

    package = Path(__file__).parents[1]
    in_wheel, in_checkout = package / "migrations", package.parent / "migrations"
    location = in_wheel if in_wheel.is_dir() else in_checkout
    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(location).replace("%", "%%"))
    return config


def _create_if_empty(store: Store) -> str:
    with store.read() as db:
        revision = _revision(store, db)
    if revision is None:
        if store.is_sqlite:
            _use_write_ahead_log(store)
        else:
            _require_unicode(store)
        with store.write() as db:
            revision = _revision(store, db) or _create(db)
    return revision


def _revision(store: Store, db: Connection) -> str | None:
    names = set(inspect(db).get_table_names())
    if not names:
        return None
    if not {_versions.name, "jobs", "block_configs"} <= names:
        raise UsageError(f"The database {store} holds tables that are not npu-farm's. Use an empty one.")
    revision: str = db.execute(select(_versions)).scalar_one()
    if revision > REVISION:
        raise UsageError(
            f"The store {store} is at revision {revision}, newer than this npu-farm's {REVISION}. "
            "It was left untouched: upgrade npu-farm."
        )
    return revision


def _create(db: Connection) -> str:
    """Make what the migrations would, without the half second that importing Alembic takes."""
    metadata.create_all(db, checkfirst=False)
    if db.dialect.name == "postgresql":
        # Weights hardly compress, and trying makes storing them four times slower.
        db.exec_driver_sql("ALTER TABLE blobs ALTER COLUMN data SET STORAGE EXTERNAL")
    create_views(db)
    _versions.create(db)
    db.execute(insert(_versions).values(version_num=REVISION))
    return REVISION


def _require_unicode(store: Store) -> None:
    """Refuse a database that cannot hold every name. SQL_ASCII stores whatever bytes it is given."""
    with store.read() as db:
        encoding = db.exec_driver_sql("SHOW server_encoding").scalar_one()
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise UsageError(f"The database {store} is in {encoding}. Create it with ENCODING 'UTF8'.")


def _use_write_ahead_log(store: Store) -> None:
    """Let readers work beside a writer. SQLite does not wait for the lock that this change needs."""
    for tries_left in reversed(range(100)):
        try:
            with store.read() as db:
                db.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
                db.exec_driver_sql("PRAGMA journal_mode = WAL")
            return
        except UnavailableError:
            if not tries_left:
                raise
            time.sleep(0.02)
