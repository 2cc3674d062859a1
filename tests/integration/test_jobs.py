"""The job framework, through the local pool."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import func, select, update

from farm import Farm
from farm.spec.errors import FarmError
from farm.spec.jobs import sha256
from farm.store import leases
from farm.store.batches import BACKGROUND
from farm.store.tables import attempts, blobs
from tests.support.services import wait_until
from tests.support.toy_jobs import Plan, toy

on_sqlite = pytest.mark.parametrize("db_url", ["sqlite"], indirect=True)


def runs(trace):
    return [line.split(" ")[0] for line in trace.read_text().splitlines()] if trace.exists() else []


def like(farm, **settings):
    return Farm(farm.settings.db, **settings)


def test_an_answer_is_computed_once(farm, tmp_path):
    request = toy(value="a", trace=tmp_path / "trace")
    first, twin = farm.run([request, request])
    [again] = farm.run([request])
    assert [result.cached for result in (first, twin, again)] == [False, False, True]
    assert farm.ask(request, str) == "a"
    assert runs(tmp_path / "trace") == ["a"]
    assert [(each.ending, each.log) for each in farm.logs(again.batch)] == [("ok", "echoing a")]


def test_a_job_is_resumed_with_its_sub_jobs_outcomes_round_after_round(farm, tmp_path):
    trace = str(tmp_path / "trace")
    a, b, c = (Plan(value=value, trace=trace) for value in "abc")
    nested = Plan(rounds=((a, c),))
    first = toy(rounds=((a, b, a), (Plan("segfault"), Plan("refuse")), (nested,)))
    second = toy(rounds=((b, c),))
    farm.run([first, second])
    assert farm.ask(first, list) == [["a", "b", "a"], ["crash", "model"], [[["a", "c"]]]]
    assert sorted(runs(tmp_path / "trace")) == ["a", "b", "c"]


def test_block_records_are_shared_and_a_memo_survives_resuming(farm):
    assert farm.ask(toy("spell", "cat"), list) == ["CAT", "cat"]
    assert farm.ask(toy("spell", "tack"), list) == ["TACK", "k"]


@on_sqlite
@pytest.mark.parametrize(
    ("act", "status", "cause", "message", "tries", "remembered"),
    [
        ("refuse", "failed", "model", "why", 1, True),
        ("overflow", "no_fit", "no_fit", "why", 1, True),
        ("segfault", "failed", "crash", "SIGSEGV", 1, True),
        ("fault", "failed", "bug", "KeyError", 1, False),
        ("block", "failed", "timeout", "--job-timeout", 1, False),
        ("hoard", "failed", "memory", "--job-memory", 1, False),
        ("be_killed", "failed", "lost", "killed from outside", leases.MAX_LOSSES, False),
    ],
)
def test_a_bad_job_fails_alone(farm, act, status, cause, message, tries, remembered):
    bad = toy(act, "why", size=2)
    with like(farm, concurrency=1, job_memory="200MiB", job_timeout=0.5 if act == "block" else 60) as strict:
        [result] = strict.run([bad]) if act == "block" else strict.run([bad, toy()])[:1]
    assert (result.status, result.cause) == (status, cause)
    assert message in result.error
    assert len(farm.logs(result.batch, result.job)) == tries
    assert farm.run([toy()])[0].status == "ok"
    assert farm.run([bad], detach=True)[0].cached == remembered


@on_sqlite
def test_a_crash_is_not_blamed_on_a_model_that_only_came_after(farm):
    with like(farm, concurrency=1) as single:
        results = single.run([toy("poison", size=2), toy("segfault_if_poisoned")])
    assert [result.status for result in results] == ["ok", "ok"]


def test_an_answer_that_rests_on_an_accident_is_not_remembered(farm):
    shaky, sound = toy(rounds=((Plan("fault"), Plan()),)), toy(rounds=((Plan("refuse"), Plan()),))
    assert [result.status for result in farm.run([shaky, sound])] == ["ok", "ok"]
    assert [result.cached for result in farm.run([shaky, sound])] == [False, True]


def test_a_persons_build_goes_first_and_then_the_longest(farm, tmp_path):
    trace = tmp_path / "trace"
    sweep = [toy(value=f"night{size}", trace=trace, size=size) for size in (2, 4, 1, 3)]
    farm.run(sweep, detach=True, priority=BACKGROUND)
    farm.run([toy(value="person", trace=trace), sweep[0]], detach=True)
    order = []
    with farm.store.write() as db:
        while claim := leases.claim(db, "worker", farm.toolchain.id, 10):
            order.append(claim.args.split(b'"value":"')[1].split(b'"')[0].decode())
        assert leases.claim(db, "worker", "another toolchain", 10) is None
    assert order == ["night2", "person", "night4", "night3", "night1"]


def test_a_local_pool_leaves_other_batches_alone(farm):
    [queued] = farm.run([toy(value="later", size=9)], detach=True)
    farm.run([toy(value="now")])
    assert [batch.status for batch in farm.batches()] == ["ok", "queued"]
    assert farm.wait(queued.batch)[0].status == "ok"


def test_cancelling_stops_only_what_is_not_shared_and_retry_resumes(farm, tmp_path):
    gate, trace = tmp_path / "gate", tmp_path / "trace"
    shared, own = (Plan("block", str(gate), str(path)) for path in (trace, tmp_path / "own"))
    [mine] = farm.run([toy(rounds=((shared, own),))], detach=True)
    [theirs] = farm.run([toy(rounds=((shared,),))], detach=True)
    with ThreadPoolExecutor() as threads, like(farm, concurrency=2) as other:
        their_wait = threads.submit(other.wait, theirs.batch)
        wait_until(trace.exists)
        my_wait = threads.submit(farm.wait, mine.batch)
        try:
            wait_until((tmp_path / "own").exists)
            assert farm.cancel(mine.batch) == 2
            assert my_wait.result(60)[0].status == "cancelled"
        finally:
            gate.touch()
        assert their_wait.result(60)[0].status == "ok"
    assert farm.retry(mine.batch)[0].status == "ok"
    assert len(runs(trace)) == 1
    assert farm.wait(mine.batch)[0].status == "cancelled"


def test_retry_runs_even_a_remembered_failure_again(farm, tmp_path):
    trace = tmp_path / "trace"
    results = farm.run([toy("segfault", "bad", trace), toy(value="good", trace=trace)])
    assert [result.cached for result in farm.retry(results[0].batch)] == [False, True]
    assert sorted(runs(trace)) == ["bad", "bad", "good"]


def test_a_damaged_blob_is_made_again_for_the_job_that_needs_it(farm):
    farm.ask(toy(rounds=((Plan("put", "weights"),),)), list)
    with farm.store.write() as db:
        db.execute(update(blobs).where(blobs.c.sha256 == sha256(b"weights")).values(data=b"weighs"))
    assert farm.ask(toy("relay", "weights:!"), str) == "weights!"
    with farm.store.read() as db:
        assert db.scalar(select(func.count()).where(attempts.c.log.contains("was damaged")))


@on_sqlite
def test_a_blob_that_nothing_can_make_ends_in_an_error(farm):
    with pytest.raises(FarmError, match="damaged or missing"):
        farm.ask(toy("read", "0" * 64), str)


def test_a_long_job_keeps_its_lease_while_native_code_holds_the_gil(farm, tmp_path):
    gate, trace = tmp_path / "gate", tmp_path / "trace"
    with ThreadPoolExecutor() as threads, like(farm, lease=2) as brief:
        waiting = threads.submit(brief.run, [toy("block", gate, trace)])
        wait_until(trace.exists)
        time.sleep(3)
        pruned = farm.gc(older_than=timedelta(0), max_size=0)
        gate.touch()
        assert waiting.result(60)[0].status == "ok"
    assert len(runs(trace)) == 1
    assert pruned.jobs == 0


def test_a_replay_takes_the_farm_wide_lock_only_for_new_sub_jobs(farm, monkeypatch):
    writes, write = [], farm.store.write

    def counted(**options):
        if options == {"shared": False}:  # as a runner asks for it
            writes.append(options)
        return write(**options)

    monkeypatch.setattr(farm.store, "write", counted)
    assert farm.ask(toy("count", 5), str) == "01234"
    assert len(writes) == 5  # and not 20, for its six runs
