"""The rules that make a result count once, on the store alone."""

import random
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from farm.scheduler import reaper
from farm.spec.jobs import Call, Outcome, Products
from farm.store import leases
from tests.support.faults import audit
from tests.support.toy_jobs import toy


def write(farm, change, *args, shared=True):
    with farm.store.write(shared=shared) as db:
        return change(db, *args)


def claim(farm, worker="worker", lease=600.0):
    return write(farm, leases.claim, worker, farm.toolchain.id, lease, None, farm.toolchain.micro)


def test_a_worker_that_outlived_its_lease_cannot_commit(farm):
    farm.run([toy()], detach=True)
    late = claim(farm, "frozen", lease=-1.0)
    assert claim(farm) is None
    assert write(farm, leases.reap) == 1
    current = claim(farm)
    assert write(farm, leases.reap) == 0
    assert write(farm, leases.renew, [late, current], 600.0) == [late]
    assert write(farm, leases.gather, late, [Call("toy", 1)], Products()) is None
    for holder, result in ((late, b'"late"'), (current, b'"current"'), (current, b'"sent twice"')):
        write(farm, leases.finish, holder, Outcome(result), Products(), "")
    assert farm.ask(toy(), str) == "current"
    assert audit(farm.store) == ({1: 1}, {"lost": 1, "ok": 1})


def test_after_an_outage_workers_get_time_to_renew(farm, monkeypatch):
    farm.run([toy()], detach=True)
    claim(farm, lease=-1.0)
    clock = iter([0, 60, 64, 68])
    monkeypatch.setattr(reaper, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    patient = reaper.Reaper(lease=15)
    assert [write(farm, patient.reap) for _ in range(3)] == [0, 0, 1]


def test_a_job_that_loses_every_worker_is_given_up_and_its_parent_is_told(farm):
    farm.run([toy()], detach=True)
    calls = [Call("toy", "doomed")]
    write(farm, leases.gather, claim(farm), calls, Products())
    for _ in range(leases.MAX_LOSSES):
        assert claim(farm, lease=-1.0).args == b'"doomed"'
        write(farm, leases.reap)
    [outcome] = write(farm, leases.gather, claim(farm), calls, Products())
    assert outcome.failure.cause == "lost"


def test_racing_workers_finish_a_random_graph_of_shared_jobs_once_each(farm):
    """Job n needs a few of those numbered below it. Workers also drop jobs at random."""
    chance = random.Random(1)
    needs = {n: chance.sample(range(n), min(n, 4)) for n in range(60)}
    [queued] = farm.run([toy()], detach=True)
    write(farm, leases.gather, claim(farm), [Call("toy", n) for n in needs], Products())

    def work(seed):
        luck = random.Random(seed)
        while farm.batches()[0].unfinished:
            if not (held := claim(farm)):
                continue
            calls = [Call("toy", n) for n in needs[int(held.args)]] if held.args.isdigit() else []
            if luck.random() < 0.1:
                write(farm, leases.release, held)
            elif (outcomes := write(farm, leases.gather, held, calls, Products(), shared=False)) is not None:
                assert [outcome.value(int) for outcome in outcomes] == [call.args for call in calls]
                write(farm, leases.finish, held, Outcome(held.args), Products(), "")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4), timeout=120))
    assert farm.wait(queued.batch)[0].status == "ok"
    assert audit(farm.store)[0] == {1: 61}
