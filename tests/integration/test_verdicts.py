"""An artifact that has failed a check is never handed out, and answers depend on the checker's kernels."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from farm import Farm
from farm.spec.build import Check
from farm.spec.jobs import Call, Outcome, Products
from farm.spec.request import Model
from farm.spec.verdict import Finding
from farm.store import activity, batches, leases
from farm.store.verdicts import put_findings
from tests.support.builds import stock
from tests.support.cluster import farm_cli, farm_json
from tests.support.sweeps import small_model, write_manifest
from tests.support.toy_jobs import Plan, toy

U55 = "ethos-u55-128"
NET = Model("net", small_model())


@pytest.fixture(autouse=True)
def in_folder(db_url, monkeypatch, tmp_path):
    monkeypatch.setenv("FARM_DB", db_url)
    monkeypatch.chdir(tmp_path)
    Path("net.tflite").write_bytes(NET.data)


def fail(farm, artifact, name="reference"):
    """As a verify on the user's own samples would, which today's builds give no cause for."""
    [job] = farm.run([toy()])
    with farm.store.write() as db:
        put_findings(db, job.job, [Finding(artifact, name, Check("fail", "It is off."), NET.sha256)])


def test_no_command_hands_out_an_artifact_that_has_failed(farm, tmp_path):
    manifest = write_manifest(tmp_path, {"net": NET.data}, targets=[U55])
    [built] = farm.sweep(manifest, output="output")
    fail(farm, built.artifact)
    assert farm.verify(built.artifact).passed  # on other inputs, which proves nothing about those
    for command in (
        ("get", built.artifact),
        ("get", built.artifact, "-o", "net.npz"),
        ("get", built.artifact, "-f", "c"),
        ("get", "nightly"),
        ("get", "-m", "net", "-t", U55, "-o", "x.tflite"),
        ("get", "-m", "net", "--best"),
        ("build", "net.tflite", "-t", U55),
        ("build", "net.tflite", "-t", U55, "--sram", "1MiB"),  # another job, and the same bytes
        ("sweep", manifest),
        ("wait", built.batch, "-o", "output"),
        ("retry", built.batch, "-o", "output"),
    ):
        said = " ".join(farm_cli(*command, exit_code=1).output.split())
        assert "failed the reference check, so it is withheld. It is off." in said, command
    assert [
        path.name for path in Path().rglob("*") if path.suffix in (".npz", ".c") or "_vela" in path.name
    ] == ["net_vela.tflite.stale"]
    assert farm.artifacts() == []
    assert farm.sql("SELECT DISTINCT status, artifact FROM v_results").rows == [("failed", None)]
    assert farm_json("show", built.artifact)["checks"]["reference"] == {
        "result": "fail",
        "reason": "It is off.",
    }
    assert farm.get(built.artifact, format="source")[0].files
    for reference in (built.artifact, "nightly"):
        assert "withheld" in farm.report(reference).read_text()

    farm.gc(max_size=0, keep_runs=0)
    [again] = farm.build(NET, U55)
    assert (again.cached, again.status, again.artifact) == (False, "failed", None)


def test_a_check_of_any_name_withholds(farm):
    [built] = farm.build(NET, U55)
    fail(farm, built.artifact, "device")
    assert "failed the device check" in farm.get(built.artifact)[0].error
    assert "failed the device check" in farm.show(built.artifact).notes[0]


def test_a_check_against_the_wrong_model_or_accelerator_condemns_nothing(farm):
    Path("other.tflite").write_bytes(small_model(1))
    Path("stock.tflite").write_bytes(stock(NET.data))
    assert farm.verify("stock.tflite", "other.tflite").failed
    [built] = farm.build(NET, U55)
    assert farm.verify(built.artifact, "other.tflite").failed
    assert farm.verify(built.artifact, target="ethos-u55-256").failed
    assert farm.get(built.artifact)[0].files
    assert farm.sql("SELECT * FROM v_failed_checks").rows == []


@pytest.mark.parametrize(
    ("toolchain", "verify", "checks"),
    [({}, False, 0), ({}, True, 1), ({"micro": "another"}, False, 1), ({"id": "another"}, False, 1)],
)
def test_a_build_with_another_check_has_the_earlier_one_checked_again(farm, toolchain, verify, checks):
    """That check may have turned those very bytes down, and gone on to others."""
    [earlier] = farm.build(NET, U55)
    with Farm() as other:
        other.toolchain = replace(other.toolchain, **toolchain)
        other.build(NET, U55, sram="1MiB", verify=verify, detach=True)
    for _ in range(2):
        assert farm.get(earlier.artifact)[0].files
    assert [batch.kind for batch in farm.batches()].count("verify") == checks


def test_an_answer_is_kept_for_each_version_of_tflite_micro(farm):
    def ask(micro):
        farm.toolchain = replace(farm.toolchain, micro=micro)
        [result] = farm.run([toy(rounds=((Plan(),),))])
        return result.cached, {job.job for job in farm.jobs(result.batch)}

    (_, without), (cached, with_it) = ask(""), ask("1.0")
    assert not cached
    assert not without & with_it
    assert [ask(""), ask("1.0")] == [(True, without), (True, with_it)]


def test_the_workers_tflite_micro_counts_and_not_the_clients(farm):
    client = replace(farm.toolchain, micro="the client's")

    def submit():
        with farm.store.write() as db:
            return batches.submit(db, client, [toy()], micros=activity.workers_micros(db, client))

    def is_cached():
        return farm.jobs(submit())[0].status == "ok"

    def serve(micro, announced=None):
        with farm.store.write() as db:
            activity.retire_worker(db, "worker")
            activity.announce_worker(db, "worker", replace(client, micro=announced or micro), 1, False, 600)
        if was_cached := is_cached():
            return was_cached
        with farm.store.write() as db:
            claim = leases.claim(db, "worker", client.id, 600, micro=micro)
            leases.finish(db, claim, Outcome(), Products(), "")
        return was_cached

    assert [serve(micro) for micro in ("", "", "1.0", "1.0", "")] == [False, True, False, True, True]
    assert not serve("1.0", announced="2.0")  # the job falls to a worker whose answer is there already
    with farm.store.write() as db:
        activity.retire_worker(db, "worker")
    assert is_cached()


def test_an_answer_that_rests_on_a_worker_without_tflite_micro_counts_as_made_without(farm):
    farm.run([toy()], detach=True)
    with farm.store.write() as db:
        for micro, calls in (("1.0", [Call("toy", 1)]), ("", None), ("1.0", None)):
            claim = leases.claim(db, "worker", farm.toolchain.id, 600, micro=micro)
            if calls:
                leases.gather(db, claim, calls, Products())
            else:
                leases.finish(db, claim, Outcome(), Products(), "")
    for micro, cached in (("", True), ("1.0", False)):
        farm.toolchain = replace(farm.toolchain, micro=micro)
        assert farm.run([toy()], detach=True)[0].cached == cached
