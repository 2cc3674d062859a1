"""Workers and schedulers as real processes, on Redis and PostgreSQL."""

import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from msgspec.structs import replace

from examples.models import keyword_spotter
from farm import Farm
from farm.scheduler.broker import Broker
from farm.spec.errors import UnavailableError, UsageError
from farm.spec.request import Model
from tests.conftest import start_or_skip
from tests.support.cluster import ROOT, Cluster, farm_cli, is_gone
from tests.support.fake_device import FakeDevice
from tests.support.services import TlsRedis, free_port, wait_until
from tests.support.sweeps import small_model
from tests.support.toy_jobs import Plan, toy


@pytest.fixture
def make_cluster(postgres, redis_server, tmp_path, request):
    def make(**settings):
        farm = Farm(postgres.new_database(), redis_server.url, **settings)
        cluster = Cluster(farm, tmp_path)
        request.addfinalizer(farm.close)
        request.addfinalizer(cluster.__exit__)
        return cluster

    return make


def children_that_ran(trace, count=1):
    lines = wait_until(lambda: trace.exists() and trace.read_text().splitlines()[count - 1 :])
    return psutil.Process(int(lines[0].split()[-1]))


def endings(farm, batch):
    return [attempt.ending for attempt in farm.logs(batch)]


def test_wake_ups_reach_idle_workers_also_after_redis_is_wiped(make_cluster, redis_server, tmp_path):
    cluster = make_cluster(lease=10_000)  # so that no heartbeat comes to look for jobs
    cluster.workers(2)
    cluster.start("scheduler")
    for restart in (False, True):
        if restart:
            redis_server.restart()
        gate, traces = tmp_path / f"gate{restart}", [tmp_path / f"{name}{restart}" for name in "ab"]
        halves = tuple(Plan("block", str(gate), str(trace)) for trace in traces)
        [queued] = cluster.farm.run([toy(rounds=(halves,))], detach=True)
        assert len({children_that_ran(trace).ppid() for trace in traces}) == 2
        gate.touch()
        assert cluster.farm.wait(queued.batch)[0].status == "ok"


def test_a_killed_worker_leaves_no_child_and_its_job_runs_again(make_cluster, tmp_path):
    cluster, gate, trace = make_cluster(lease=3), tmp_path / "gate", tmp_path / "trace"
    cluster.workers(2)
    [queued] = cluster.farm.run([toy("block", gate, trace)], detach=True)
    child = children_that_ran(trace)
    child.parent().kill()
    wait_until(lambda: is_gone(child))
    children_that_ran(trace, 2)
    gate.touch()
    assert cluster.farm.wait(queued.batch)[0].status == "ok"
    assert endings(cluster.farm, queued.batch) == ["lost", "ok"]


def test_sigterm_lets_a_job_finish_or_hands_it_back(make_cluster, tmp_path):
    cluster, gate, trace = make_cluster(), tmp_path / "gate", tmp_path / "trace"
    [hasty] = cluster.workers(1, "--grace", 0)
    first, second = cluster.farm.run([toy("block", gate, trace, size=2), toy()], detach=True)
    child = children_that_ran(trace)
    hasty.terminate()
    assert hasty.wait(60) == 0
    assert is_gone(child)

    [patient] = cluster.workers(1, "--grace", 600)
    children_that_ran(trace, 2)
    patient.terminate()
    wait_until(lambda: "Stopping" in patient.log.read_text())
    gate.touch()
    assert patient.wait(60) == 0
    assert endings(cluster.farm, first.batch) == ["released", "ok"]
    assert {job.job: job.status for job in cluster.farm.jobs(first.batch)}[second.job] == "queued"
    assert cluster.farm.workers() == []


def test_a_second_ctrl_c_ends_the_grace(make_cluster, tmp_path):
    cluster, trace = make_cluster(), tmp_path / "trace"
    [worker] = cluster.workers(1, "--grace", 600)
    [queued] = cluster.farm.run([toy("block", tmp_path / "gate", trace)], detach=True)
    children_that_ran(trace)
    worker.send_signal(signal.SIGINT)
    wait_until(lambda: "Stopping" in worker.log.read_text())
    worker.send_signal(signal.SIGINT)
    assert worker.wait(60) == 0
    assert endings(cluster.farm, queued.batch) == ["released"]


def test_a_worker_stops_when_its_compiler_is_replaced(make_cluster, tmp_path):
    cluster = make_cluster()
    shutil.copytree(ROOT / "workers", tmp_path / "workers")  # the working folder comes first on its path
    [worker] = cluster.workers(1)
    (tmp_path / "workers/pipeline/newer.py").touch()
    assert worker.wait(60) == 1
    assert "changed under this worker" in worker.log.read_text()


def test_twenty_clients_at_once_have_one_model_compiled_once(make_cluster):
    cluster, model = make_cluster(), Model("kws", keyword_spotter())
    cluster.workers(2)

    def client(_):
        with Farm(cluster.farm.settings.db, cluster.farm.settings.broker) as farm:
            return farm.build(model, "ethos-u55-128")[0]

    with ThreadPoolExecutor(20) as threads:
        results = list(threads.map(client, range(20)))
    assert {(result.status, result.job) for result in results} == {("ok", results[0].job)}
    assert endings(cluster.farm, results[0].batch) == ["ok"]


def test_a_client_is_told_why_it_would_wait(make_cluster, caplog):
    cluster = make_cluster(patience=0.2)
    farm, no_broker = cluster.farm, f"redis://:secret@127.0.0.1:{free_port()}"
    with pytest.raises(UnavailableError, match=r"(?s)No worker is running.*farm wait 1"):
        farm.run([toy(value=1)])
    with pytest.raises(UnavailableError, match="Cannot reach the broker") as caught:
        Farm(farm.settings.db, no_broker).run([toy(value=2)])
    assert "secret" not in str(caught.value)

    cluster.workers(1)
    assert Farm(farm.settings.db, no_broker).run([toy(value=3)])[0].status == "ok"
    assert "Cannot reach the broker" in caplog.text
    farm.toolchain = replace(farm.toolchain, id="another")
    with pytest.raises(UnavailableError, match="No worker has this request's toolchain, another"):
        farm.run([toy(value=4)])


@pytest.mark.parametrize(
    "url",
    [
        "secret",
        "amqp://me:secret@127.0.0.1",
        "redis://:secret@127.0.0.1:port",
        "redis://:top;secret@127.0.0.1",
        "redis://:12#secret@127.0.0.1",
        "redis://:12?secret@127.0.0.1",
        "redis://127.0.0.1?password=secret",
        "rediss://:secret@127.0.0.1?ssl_cert_reqs=yes",
    ],
)
def test_a_bad_broker_url_is_refused_without_showing_it(url):
    with pytest.raises(UsageError, match="broker") as caught:
        Broker(url)
    assert "secret" not in str(caught.value)


def test_a_tls_broker_must_prove_who_it_is(monkeypatch):
    monkeypatch.setenv("CELERY_RESULT_BACKEND", "another-application://")
    with start_or_skip(TlsRedis) as server:
        url, trust = f"rediss://127.0.0.1:{server.tls_port}/0", f"?ssl_ca_certs={server.certificate}"
        for unproven in (url, url.replace("127.0.0.1", "localhost") + trust):
            with pytest.raises(UnavailableError, match="certificate verify failed"):
                Broker(unproven).wake_workers()
        Broker(url + trust).wake_workers()
        Broker(f"{url}?ssl_cert_reqs=none").wake_workers()


def test_another_applications_celery_settings_are_ignored(make_cluster, monkeypatch):
    for name in ("URL", "READ_URL", "WRITE_URL"):
        monkeypatch.setenv(f"CELERY_BROKER_{name}", f"redis://127.0.0.1:{free_port()}")
    for name in ("CONFIG_MODULE", "LOADER"):
        monkeypatch.setenv(f"CELERY_{name}", "another_application.settings")
    cluster = make_cluster(lease=10_000)  # so that only a wake-up can start the job
    cluster.workers(1)
    [queued] = cluster.farm.run([toy()], detach=True)
    wait_until(lambda: cluster.farm.broker.wake_workers() or endings(cluster.farm, queued.batch) == ["ok"])


def test_a_worker_refuses_a_pickled_message(make_cluster, tmp_path):
    cluster = make_cluster()
    [worker] = cluster.workers(1)

    def refused():
        cluster.farm.broker.app.send_task("farm.wake", serializer="pickle", ignore_result=True)
        time.sleep(0.1)
        return "ContentDisallowed" in worker.log.read_text()

    wait_until(refused)
    assert cluster.farm.run([toy()])[0].status == "ok"


def test_no_measurement_is_lost_or_overlaps_while_device_workers_die_and_hang(make_cluster, tmp_path):
    cluster, target = make_cluster(lease=3), "ethos-u55-128"
    farm, first, second = cluster.farm, FakeDevice(tmp_path, "first"), FakeDevice(tmp_path, "second")

    def offer(device, *flags):
        return cluster.workers(1, "-t", target, "--runner", device.command, "--device-only", *flags)[0]

    cluster.workers(2)
    [built] = farm.build(Model("small", small_model()), target)
    first.behave(hang=True)
    second.behave(seconds=1.5)  # so that work is left when the first is back
    doomed, hanging = offer(first), offer(second, "--job-timeout", 6)
    listed = farm_cli("workers", "--db", farm.settings.db).stdout
    assert listed.count(target) == listed.count("idle") == 2
    [queued, *_] = farm.run_on_device(built.artifact, samples=50, detach=True)

    [hang] = wait_until(lambda: first.events("hang"))
    orphans = [psutil.Process(hang[name]) for name in ("pid", "child")]
    first.behave()
    doomed.kill()
    wait_until(lambda: all(map(is_gone, orphans)))
    offer(first)

    # The second worker's runner hangs until its time is up, and then the worker itself does, in a run.
    second.behave(hang=True)
    wait_until(lambda: second.events("hang"))
    second.behave(seconds=0.5)
    farm.wait(queued.result.batch)
    first.behave(seconds=1)
    runs = len(second.events("start"))
    [later, *_] = farm.run_on_device(built.artifact, samples=4, detach=True)
    wait_until(lambda: len(second.events("start")) > runs)
    hanging.suspend()
    assert {each.status for each in farm.wait(later.result.batch)} == {"ok"}
    hanging.resume()
    hanging.terminate()
    hanging.wait()

    assert [each.error or each.status for each in farm.wait(queued.result.batch)] == ["ok"] * 50
    assert {"lost", "faulted"} <= set(endings(farm, queued.result.batch))
    assert "lost" in endings(farm, later.result.batch)
    assert farm.sql("SELECT count(*) FROM v_measurements").rows == [(54,)]
    assert not any(start["overlaps"] for device in (first, second) for start in device.events("start"))


def test_a_client_says_when_no_worker_has_a_device_for_its_target(make_cluster, tmp_path, caplog):
    cluster, device = make_cluster(patience=2), FakeDevice(tmp_path)
    cluster.workers(1, "-t", "himax-we2", "--runner", device.command)
    model = Model("small", small_model())
    assert cluster.farm.build(model, "himax-we2", measure=True)[0].board_cycles
    with pytest.raises(UnavailableError, match=r"(?s)has a device for alif-e7-hp.*stays queued"):
        cluster.farm.build(model, "alif-e7-hp", measure=True)
    assert "farm worker -t alif-e7-hp --runner" in caplog.text
    assert len(device.events("start")) == 1
