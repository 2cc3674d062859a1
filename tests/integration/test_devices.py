"""Measuring on devices, honest and otherwise, with no broker."""

import json
from pathlib import Path

import psutil
import pytest

from examples.builder import ModelBuilder
from farm import Farm
from farm.spec.request import Model
from tests.support.cluster import farm_cli, farm_json, is_gone
from tests.support.fake_device import FakeDevice
from tests.support.services import wait_until
from tests.support.sweeps import small_model, write_manifest

TARGET, OTHER = "ethos-u55-128", "alif-e7-he"


def cascading_model():
    """It has several schedules, which trade memory for time."""
    net = ModelBuilder()
    x = net.input((1, 24, 24, 4))
    for depth, stride in (32, 1), (32, 1), (16, 2), (8, 1):
        x = net.conv(x, depth, kernel=3, stride=stride)
    return Model("net", net.build(x))


@pytest.fixture
def device(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return FakeDevice(tmp_path)


@pytest.fixture
def bench(device):
    with Farm(runner=device.command, concurrency=1) as farm:
        yield farm


@pytest.fixture
def artifact(bench):
    return bench.build(Model("small", small_model()), TARGET)[0].artifact


def rows(farm, query):
    answer = farm.sql(query)
    return [dict(zip(answer.columns, row, strict=True)) for row in answer.rows]


def test_a_tune_hands_out_the_measured_best_and_falls_back_to_velas(db_url, device):
    model = cascading_model()
    with Farm(db_url, runner=device.command, concurrency=1) as farm:
        [estimated] = farm.tune(model, TARGET)
        [smallest] = farm.tune(model, TARGET, measure=True)  # equal counts leave memory to decide
        runs = rows(farm, "SELECT * FROM v_device_runs")
        assert len({run["artifact"] for run in runs}) == len(runs) == 4
        assert estimated.artifact in {run["artifact"] for run in runs}
        [error] = rows(farm, "SELECT * FROM v_estimator_error")
        errors = [100 * (run["estimated_cycles"] / run["cycles"] - 1) for run in runs]
        assert (error["target"], error["builds"], error["cycles_by"]) == (TARGET, 4, "stream")
        assert error["mean_percent"] == pytest.approx(sum(errors) / 4)

        device.behave(counts={run["artifact"]: 10**6 - run["estimated_cycles"] for run in runs})
        [measured] = farm.tune(model, TARGET, measure=True, output="out")
        slowest = max(run["estimated_cycles"] for run in runs)
        assert (measured.cycles, measured.board_cycles) == (slowest, 10**6 - slowest)
        assert slowest > min(run["estimated_cycles"] for run in runs)

        [velas] = [
            run["artifact"]
            for run in runs
            if f"Vela's build {run['artifact'][:10]}" in " ".join(measured.notes)
        ]
        device.behave(corrupt_all_but=[velas])
        [fallback] = farm.tune(model, TARGET, measure=True, output="out")
        assert (fallback.artifact, fallback.scheduled_by, fallback.cached) == (velas, "vela", False)
        notes = " ".join(fallback.notes)
        assert "on the board, output 0 differs from the simulator's in 1 of" in notes
        assert "all of ours that fit are withheld" in notes

        # From then on, and with no device.
        assert "withheld" in farm.get(smallest.artifact, output="got")[0].error
        [later] = farm.tune(model, TARGET)
        assert (later.status, later.artifact) == ("ok", velas)


def test_a_stored_tune_chooses_again_when_its_build_is_withheld_or_cleared(bench, device):
    def tune():
        return bench.tune(cascading_model(), TARGET, goal="sram")[0]

    first = tune()
    device.behave(corrupt=[first.artifact])
    bench.run_on_device(first.artifact)
    second = tune()
    assert second.status == "ok" and second.artifact != first.artifact
    assert "A better build was withheld. When it ran on the board" in " ".join(second.notes)
    device.behave()
    bench.run_on_device(first.artifact, clear=True)
    assert tune().artifact == first.artifact


def test_a_device_that_finds_every_build_wrong_withholds_none(bench, device):
    device.behave(corrupt_all_but=[])
    [result] = bench.tune(cascading_model(), TARGET, sram="16KiB", measure=True)
    assert (result.status, result.cause) == ("failed", "device")
    assert "points to the device" in result.error
    assert len(rows(bench, "SELECT * FROM v_device_runs")) >= 2
    assert not rows(bench, "SELECT * FROM v_measurements")

    device.behave(result={"source": "emulator"})
    [emulated] = bench.retry(result.batch)
    assert (emulated.status, emulated.board_cycles) == ("ok", None)
    assert "the estimates decide" in " ".join(emulated.notes)
    assert emulated.sram_bytes + emulated.reserve_bytes <= 16 * 1024


def test_nothing_is_handed_out_if_ours_are_wrong_and_velas_right_build_does_not_fit(bench, device):
    [least] = bench.tune(cascading_model(), TARGET, goal="sram")
    limit = least.sram_bytes + least.reserve_bytes + 64
    device.behave(corrupt_within=limit)
    [result] = bench.tune(cascading_model(), TARGET, sram=limit, measure=True)
    assert (result.status, result.cause) == ("failed", "model")
    assert "differs from the simulator's" in result.error
    assert "withheld" in bench.get(least.artifact)[0].error


def test_every_sample_is_kept_with_its_firmware(artifact, bench, device):
    measure = "measure", artifact, "--run", "--runner", device.command
    device.behave(cycles=1000)
    assert [row["npu_cycles"] for row in farm_json(*measure, "--samples", 2)] == [1000, 1000]
    device.behave(cycles=1100, result={"firmware": "v2 '\0"})
    assert "1,100" in farm_cli(*measure).stdout
    kept = bench.sql("SELECT cycles, substr(firmware, 1, 2) FROM v_measurements ORDER BY cycles").rows
    assert kept == [(1000, "v1"), (1000, "v1"), (1100, "v2")]

    error = f"{bench.show(artifact).entry.cycles / 1100 - 1:+.1%}"
    assert error in farm_cli("show", artifact).stdout
    assert error in bench.report(artifact).read_text()
    [written], start = bench.get(artifact, format="c"), device.events("start")[0]
    assert start["secrets"] == []
    assert start["request"] == {
        "accelerator": TARGET,
        "memory_mode": "Shared_Sram",
        "arena_size": written.arena_size,
        "fast_scratch_size": 0,
        "resource_variables": 0,
    }


def test_wrong_outputs_withhold_a_build_for_that_target_until_it_is_cleared(db_url, device):
    with Farm(db_url, runner=device.command, concurrency=1) as farm:
        here, there = farm.build(Model("small", small_model()), [TARGET, OTHER])
        artifact = here.artifact
        assert there.artifact == artifact

        def handed_out(target):
            return bool(farm.get(artifact, target=target, output="got")[0].files)

        device.behave(corrupt=[artifact])
        [sample] = farm.run_on_device(artifact, target=TARGET)
        assert sample.result.status == "failed" and "differs" in sample.result.error
        assert sample.entry.board_cycles is None
        assert (handed_out(TARGET), handed_out(OTHER)) == (False, True)
        again = farm.build(Model("small", small_model()), [TARGET, OTHER], output="out")
        assert [bool(each.path) for each in again] == [False, True]

        device.behave()
        farm.run_on_device(artifact, target=TARGET)
        assert not handed_out(TARGET)
        farm.run_on_device(artifact, target=TARGET, clear=True)
        assert handed_out(TARGET)


def test_a_broken_or_lying_device_fails_its_job_and_loses_nothing(artifact, bench, device):
    for script, message in [
        ({"fail": "Cannot open the port."}, "failed with exit code 1. Cannot open the port."),
        ({"files": {"result.json": None}}, "wrote no result.json"),
        ({"files": {"result.json": "[" * 50_000}}, "result.json is wrong"),
        ({"files": {"output-0.bin": None}}, "wrote no output-0.bin"),
        ({"files": {"output-0.bin": "short"}}, "output-0.bin has 5 bytes"),
        ({"result": {"source": "guess"}}, "result.json is wrong"),
        ({"cycles": 0}, "no npu_cycles above 0"),
        ({"cycles": None}, "no npu_cycles above 0"),
        ({"cycles": -5}, "result.json is wrong"),
        ({"cycles": 10**30}, "result.json is wrong"),
    ]:
        device.behave(**script)
        [sample] = bench.run_on_device(artifact)
        assert (sample.result.cause, sample.run) == ("device", None)
        assert message in sample.result.error
    assert not rows(bench, "SELECT * FROM v_device_runs")
    device.behave(files={"result.json": '\ufeff{"source": "fvp", "npu_cycles": 7}\r\n'})
    assert bench.retry(sample.result.batch)[0].status == "ok"
    assert bench.show(artifact).entry.fvp_cycles == 7


def test_a_hung_runner_is_stopped_with_all_its_processes(artifact, bench, device):
    bench.run_on_device(artifact)  # so that the short limit below meets nothing but the device
    device.behave(hang=True)
    command = "measure", artifact, "--run", "--runner", device.command, "--job-timeout", 5
    [row] = farm_json(*command, exit_code=1)
    assert "was stopped after 5 s" in row["error"]
    [hang] = device.events("hang")
    for pid in hang["pid"], hang["child"]:
        wait_until(lambda pid=pid: not psutil.pid_exists(pid) or is_gone(psutil.Process(pid)), 10)


def test_a_manifest_measures_each_night_and_the_diff_goes_by_the_counts(device, tmp_path):
    def sweep(kernel, cycles):
        device.behave(cycles=cycles)
        manifest = write_manifest(tmp_path, {"a": small_model(0, kernel)}, "measure = true", targets=[TARGET])
        with Farm(runner=device.command, concurrency=1) as farm:
            farm.sweep(manifest)

    sweep(3, 1000)
    sweep(1, 2000)  # less work, which the board finds slower
    comparison = json.loads(farm_cli("diff", "--json", exit_code=1).stdout)
    [change] = comparison["changes"]
    assert change["verdict"] == "regressed"
    speed = {
        delta["metric"]: delta["significant"] for delta in change["deltas"] if "cycles" in delta["metric"]
    }
    assert speed == {"board_cycles": True, "cycles": False}
    sweep(1, 2000)
    assert len(device.events("end")) == 3


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("tune a.tflite -t ethos-u55-128 --measure", "Give --runner"),
        ("tune a.tflite -t ethos-u55-128 --measure --runner no-such-runner", "was not found"),
        ("tune a.tflite -t ethos-u55-128 --measure --runner '", "quote"),
        (
            "tune a.tflite -t ethos-u55-128 --measure --runner true --broker redis://unused",
            "goes on the worker",
        ),
        ("worker --runner true", "needs both"),
        ("worker -t ethos-u55-128", "needs both"),
        ("measure abcd 5 --run", "not both"),
        ("measure abcd 5 --clear", "need --run"),
    ],
)
def test_mistakes_are_named(device, monkeypatch, command, message):
    monkeypatch.setenv("FARM_RUNNER", device.command)  # which is not read
    Path("a.tflite").write_bytes(small_model())
    assert message in farm_cli(*command.split(), exit_code=2).stderr
