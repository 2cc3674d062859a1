from datetime import timedelta

import pytest
from sqlalchemy import func, select, update

from examples.models import autoencoder
from farm.spec.request import Model
from farm.store.blobs import read_blob
from farm.store.columns import Now
from farm.store.tables import batches, metadata
from tests.support.toy_jobs import Plan, toy

EVERYTHING = {"older_than": timedelta(0), "keep_runs": 0}


def row_counts(farm):
    with farm.store.read() as db:
        counts = {name: db.scalar(select(func.count()).select_from(t)) for name, t in metadata.tables.items()}
    return {name: count for name, count in counts.items() if count}


def remaining(farm):
    return sorted(batch.batch for batch in farm.batches())


def test_by_age_keeps_the_sub_jobs_and_blobs_that_a_newer_batch_shares(farm):
    shared, own = Plan("put", "shared"), Plan("put", "own")
    [old] = farm.run([toy(rounds=((shared, own),))])
    [new] = farm.run([toy(rounds=((shared,),))])
    with farm.store.write() as db:
        db.execute(update(batches).where(batches.c.id == old.batch).values(created_at=Now(-3 * 86400)))
    before = row_counts(farm)
    forecast = farm.gc(older_than=timedelta(days=2), dry_run=True)
    assert row_counts(farm) == before
    pruned = farm.gc(older_than=timedelta(days=2))
    for each in (forecast, pruned):
        assert (each.batches, each.jobs, each.blobs, each.freed_bytes) == (1, 2, 1, len("own"))
    assert remaining(farm) == [new.batch]
    assert read_blob(farm.store, farm.ask(toy(rounds=((shared,),)), list)[0][0]) == b"shared"


def test_by_size_drops_the_oldest_but_not_the_latest_runs_or_unfinished_work(farm):
    [queued] = farm.run([toy(size=1000)], detach=True)
    names = ["nightly", "nightly", "nightly", None, None]
    ids = [farm.run([toy(size=1001 + index)], name=name)[0].batch for index, name in enumerate(names)]
    assert farm.gc(max_size=4500).kept_bytes <= 4500
    assert remaining(farm) == [queued.batch, ids[1], ids[2], ids[4]]
    farm.gc(max_size=0, keep_runs=1)
    assert remaining(farm) == [queued.batch, ids[2]]
    assert farm.wait(queued.batch)[0].status == "ok"


def test_block_records_outlive_their_jobs_while_a_tune_could_count_on_them(farm):
    farm.ask(toy("spell", "cat"), list)
    farm.run([toy("spell", "act")], detach=True)
    assert farm.gc(**EVERYTHING).jobs == 4
    assert farm.ask(toy("spell", "act"), list) == ["ACT", ""]
    farm.gc(**EVERYTHING)
    assert "block_configs" not in row_counts(farm)


def test_a_pinned_artifact_outlives_its_batch_and_then_nothing_is_left(farm, tmp_path):
    models = [Model(f"model{seed}", autoencoder(seed)) for seed in (1, 2)]
    pinned, _ = farm.build(models, "ethos-u55-128")
    farm.pin(pinned.artifact[:8])
    assert farm.gc(**EVERYTHING).artifacts == 1
    assert farm.wait(pinned.batch) == [pinned]
    assert read_blob(farm.store, models[0].sha256) == models[0].data
    assert [result.cached for result in farm.build(models, "ethos-u55-128", output=tmp_path)] == [True, False]
    farm.pin(pinned.artifact, pinned=False)
    farm.gc(**EVERYTHING)
    assert set(row_counts(farm)) == {"targets", "toolchains"}


def test_a_pinned_artifact_keeps_its_names_though_its_first_request_was_cancelled(farm):
    model = Model("model", autoencoder())
    first, second = (farm.build(model, "ethos-u55-128", detach=True)[0] for _ in range(2))
    farm.cancel(first.batch)
    artifact = farm.pin(farm.wait(second.batch)[0].artifact)
    farm.gc(**EVERYTHING)
    assert farm.show(artifact).entry.model == "model"


def test_a_cancelled_run_does_not_take_the_place_of_a_kept_one(farm):
    [whole] = farm.run([toy(size=1)], name="nightly")
    farm.cancel(farm.run([toy(size=2)], name="nightly", detach=True)[0].batch)
    farm.gc(max_size=0, keep_runs=1)
    assert remaining(farm) == [whole.batch]


@pytest.mark.parametrize("db_url", ["sqlite"], indirect=True)
def test_a_sqlite_file_shrinks(farm, tmp_path):
    farm.run([toy(size=5_000_000)])
    farm.gc(**EVERYTHING)
    farm.close()
    assert (tmp_path / "farm.db").stat().st_size < 1_000_000
