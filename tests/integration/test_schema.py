import sqlite3
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, text

from farm import Farm
from farm.spec.errors import UnavailableError, UsageError
from farm.spec.request import Model
from farm.store.database import Store
from farm.store.schema import alembic_config, open_store, upgrade
from farm.store.tables import REVISION, metadata
from tests.support.services import free_port


def migrated(url, revision):
    store = Store(url)
    with store.write() as db:
        command.upgrade(alembic_config(db), revision)
    return store


def describe(store):
    """What Alembic's comparison leaves out."""
    with store.read() as db:
        found = inspect(db)
        tables = {
            name: (found.get_pk_constraint(name), sorted(map(str, found.get_check_constraints(name))))
            for name in metadata.tables
        }
        return tables, {name: found.get_view_definition(name) for name in found.get_view_names()}


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_migrations_make_the_defined_tables(db_url, request, tmp_path):
    store = migrated(db_url, "head")
    with store.read() as db:
        context = MigrationContext.configure(db)
        assert context.get_current_revision() == REVISION
        assert compare_metadata(context, metadata) == []
    other = (
        str(tmp_path / "new.db") if store.is_sqlite else request.getfixturevalue("postgres").new_database()
    )
    assert describe(store) == describe(open_store(other))


def test_the_first_revision_upgrades_to_the_latest(db_url):
    assert upgrade(migrated(db_url, "0001")) == "0001"
    assert upgrade(open_store(db_url)) == REVISION


@pytest.mark.parametrize(("revision", "message"), [("9999", "newer"), ("0000", "farm db upgrade")])
def test_a_store_of_another_revision_is_refused_untouched(store, db_url, revision, message):
    with store.write() as db:
        db.execute(text("UPDATE alembic_version SET version_num = :revision"), {"revision": revision})
    with pytest.raises(UsageError, match=message):
        open_store(db_url)
    if revision > REVISION:
        with pytest.raises(UsageError, match=message):
            upgrade(store)
    with store.read() as db:
        assert db.scalar(text("SELECT version_num FROM alembic_version")) == revision


def test_many_may_create_one_store_at_once(db_url):
    with ThreadPoolExecutor(6) as threads:
        stores = list(threads.map(open_store, [db_url] * 6))
    assert describe(stores[0]) == describe(stores[-1])


def test_another_programs_file_is_refused_untouched(tmp_path):
    database, notes = tmp_path / "other.db", tmp_path / "notes.txt"
    sqlite3.connect(database).executescript("CREATE TABLE jobs (title)")
    notes.write_text("These are not tables. " * 20)
    before = database.read_bytes(), notes.read_bytes()
    with pytest.raises(UsageError, match="not npu-farm's"):
        open_store(str(database))
    with pytest.raises(UnavailableError, match="not a database"):
        open_store(str(notes))
    assert (database.read_bytes(), notes.read_bytes()) == before


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:secret@127.0.0.1:{port}/farm",
        "postgresql://me@127.0.0.1:{port}/farm?password=secret",
        "postgresql://me:top@secret@127.0.0.1:{port}/farm",
        "postgresql://me:top@127.0.0.1:{port}/secret@127.0.0.1:{port}/farm",
        "postgresql://me@127.0.0.1:{port}/farm?password=top@127.0.0.1:{port}/secret",
        "postgresql://me:secret@127.0.0.1:{port}/farm?ssl=true",
        "postgresql://me:secret@127.0.0.1/farm?port=x",
        "postgresql://me:secret/farm",
        "postgresql:/me:secret@127.0.0.1:{port}/farm",
        "me:secret@127.0.0.1:{port}/farm",
        "host=127.0.0.1 port={port} password=secret",
        "mysql://me:secret@127.0.0.1:{port}/farm",
    ],
)
def test_errors_do_not_show_the_password(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((UsageError, UnavailableError)) as caught:
        open_store(url.format(port=free_port()))
    assert "secret" not in str(caught.value)
    assert not any(tmp_path.iterdir())


def administer(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)


def test_a_role_that_may_only_read_can_query_and_is_told_why_it_cannot_build(postgres):
    url = postgres.new_database()
    open_store(url).close()
    administer(url, "CREATE ROLE reader LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader")
    with Farm(url.replace("farm@", "reader@")) as farm:
        assert farm.sql("SELECT count(*) FROM v_results").rows == [(0,)]
        with pytest.raises(UnavailableError, match="permission denied"):
            farm.build(Model("model", b"bytes"), "ethos-u55-128")


def test_a_database_must_be_able_to_hold_any_name(postgres):
    for name in ("latin1", "sql_ascii"):
        administer(postgres.url("postgres"), f"CREATE DATABASE {name} ENCODING '{name}' TEMPLATE template0")
    with pytest.raises(UsageError, match="UTF8"):
        open_store(postgres.url("latin1"))
    with Farm(postgres.url("sql_ascii")) as farm:
        assert farm.build(Model("模型", b"bytes"), "ethos-u55-128", detach=True)[0].model == "模型"
