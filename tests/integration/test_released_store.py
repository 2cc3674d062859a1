"""Stores that release 0.1.0 wrote on each database: see tests/stores/write.py."""

import json
import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, select, text, update

from farm import Farm
from farm.spec.jobs import sha256
from farm.store.database import Store
from farm.store.tables import REVISION, blobs, failed_checks, metadata
from tests.support.cluster import ROOT, farm_cli, farm_json

U55 = "ethos-u55-128"


@pytest.fixture
def released(db_url, monkeypatch, tmp_path):
    """Restores the store, and gives what its release read in the views."""
    monkeypatch.setenv("FARM_DB", db_url)
    monkeypatch.chdir(tmp_path)
    kind = db_url.partition(":")[0]
    saved = json.loads(lzma.decompress((ROOT / f"tests/stores/0.1.0-{kind}.json.xz").read_bytes()))
    if kind == "sqlite":
        with closing(sqlite3.connect(db_url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(saved["sql"])
    else:
        with psycopg.connect(db_url) as connection:
            connection.execute(saved["sql"])
    return saved["views"]


@pytest.fixture
def upgraded(released):
    with Farm() as farm:
        farm.upgrade()
        yield farm


def contents(url, columns=None):
    """Every row of every table, in these columns or else in all."""
    with closing(Store(url)) as store, store.read() as db:
        found = inspect(db)
        columns = columns or {
            table: ", ".join(f'"{column["name"]}"' for column in found.get_columns(table))
            for table in set(found.get_table_names()) - {"alembic_version"}
        }
        return columns, {
            table: set(map(tuple, db.execute(text(f"SELECT {names} FROM {table}"))))
            for table, names in columns.items()
        }


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_every_row_survives_and_the_views_say_the_same(released, db_url):
    assert "farm db upgrade" in farm_cli("artifacts", exit_code=2).stderr
    columns, before = contents(db_url)
    assert farm_json("db", "upgrade") == {"before": "0002", "after": REVISION}
    assert contents(db_url, columns)[1] == before
    assert [table for table, rows in before.items() if not rows] == ["workers"]
    with Farm() as farm:
        with farm.store.read() as db:
            assert compare_metadata(MigrationContext.configure(db), metadata) == []
            assert all(sha256(row.data) == row.sha256 for row in db.execute(select(blobs)))
        for view, old in released.items():
            new = msgspec.to_builtins(farm.sql(f"SELECT {', '.join(old['columns'])} FROM {view}").rows)
            # The one change is that the build which had failed a verify is now withheld.
            kept = [
                sorted(str(list(row)) for row in rows if "verified_sum" not in row)
                for rows in (old["rows"], new)
            ]
            assert kept[0] == kept[1] != []


def test_the_commands_read_it_and_add_to_it(upgraded):
    built = farm_json("show", "-m", "net", "-t", U55)
    assert (built["board_cycles"], built["target_spec"]["const_port"]) == (4321, 1)  # not the later Sram_Only
    assert farm_json("show", "-m", "net", "-t", "ethos-u65-256")["front"]
    assert len(farm_json("layers", built["artifact"])) == 2
    assert [each["manifest"] for each in farm_json("schedule", "list")] == ["/nightly/zoo.toml"]
    farm_cli("report", "nightly")
    farm_cli("diff")
    queued = next(batch.batch for batch in upgraded.batches() if batch.status == "queued")
    assert upgraded.retry(queued)[0].status == "ok"
    upgraded.cancel(queued)
    upgraded.gc(max_size=0, keep_runs=0)
    assert {entry.artifact for entry in upgraded.artifacts()} == {built["artifact"]}


def test_its_builds_are_checked_once_before_they_are_exported(upgraded):
    assert upgraded.show(model="sum").checks.reference.result == "skipped"
    net, wrong, _ = upgraded.wait(int(upgraded.sql("SELECT run_id FROM v_runs").rows[0][0]), output="out")
    assert (net.status, net.checks.reference.result) == (
        "ok",
        "pass",
    )  # though it failed against another model
    assert (wrong.status, wrong.artifact) == ("failed", None)
    assert "failed the reference check" in wrong.error
    assert [path.name for path in Path("out").rglob("*.*")] == ["net_vela.tflite"]
    batches = upgraded.batches()
    assert upgraded.get(net.artifact)[0].files
    assert upgraded.batches() == batches


def test_get_refuses_a_wrong_build_that_was_never_checked(upgraded):
    artifact = upgraded.show(model="sum").entry.artifact
    assert "withheld" in farm_cli("get", artifact, "-o", "sum.c", exit_code=1).stderr
    assert list(Path().glob("sum*")) == []


def test_its_failed_verdicts_stand_until_the_same_check_passes(upgraded):
    assert "withheld" in farm_cli("get", "-m", "verified_sum", exit_code=1).stderr
    net = upgraded.show(model="net", target=U55).entry
    with upgraded.store.write() as db:  # as if the check against another model had been a false alarm
        db.execute(update(failed_checks).filter_by(sha256=net.artifact).values(model_sha256=net.model_sha256))
    assert upgraded.verify(net.artifact, seed=1).passed
    assert upgraded.get(net.artifact)[0].error
    assert upgraded.verify(net.artifact).passed
    assert upgraded.get(net.artifact)[0].files
