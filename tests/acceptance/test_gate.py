"""A committed baseline, and the workflow that holds pull requests to it."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from farm.spec.errors import UsageError
from farm.sweep.baseline import baseline_of, gate, read_baseline
from tests.support.cluster import ROOT, farm_cli, farm_json
from tests.support.records import entry
from tests.support.sweeps import HOSTILE_NAMES, small_model, write_manifest

WORKFLOW = ROOT / "examples/github-workflow.yml"
ONE_TARGET = {"targets": ["ethos-u55-128"]}


@pytest.fixture(autouse=True)
def in_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_pass_regress_run_again_and_accept(monkeypatch, tmp_path):
    def on_a_fresh_runner(name):
        monkeypatch.setenv("FARM_DB", f"{name}.db")
        farm_cli("sweep", manifest)

    manifest = write_manifest(tmp_path, {"net": small_model()}, **ONE_TARGET)
    on_a_fresh_runner("first")
    assert "no baseline" in farm_cli("diff", "--against", "base.json", exit_code=2).stderr
    farm_cli("baseline", "-o", "base.json")

    on_a_fresh_runner("second")
    assert farm_json("diff", "--against", "base.json")["unchanged"] == 1
    assert farm_cli("baseline").stdout == Path("base.json").read_text()

    write_manifest(tmp_path, {"net": small_model(kernel=5)}, **ONE_TARGET)
    for _ in range(2):
        farm_cli("sweep", manifest, "--name", "pr-1")
        [change] = farm_json("diff", "--against", "base.json", exit_code=1)["changes"]
        assert (change["causes"], change["layers"][0]["index"]) == (["model"], 1)
    farm_cli("diff", "nightly", "--against", "base.json")  # the pull request is not in that history

    on_a_fresh_runner("third")
    said = farm_cli("diff", "--against", "base.json", exit_code=1).stdout
    assert "net on ethos-u55-128: regressed (model changed)" in said
    farm_cli(*said.split("writes: farm ")[1].split())
    farm_cli("diff", "--against", "base.json")


def test_another_vela_shares_the_store_and_none_of_its_builds(tmp_path):
    """The same Vela under a later version's metadata, which is all that the toolchain reads."""
    (tmp_path / "trial/ethos_u_vela-5.99.dist-info").mkdir(parents=True)
    (tmp_path / "trial/ethos_u_vela-5.99.dist-info/METADATA").write_text(
        "Name: ethos-u-vela\nVersion: 5.99\n"
    )
    manifest = write_manifest(tmp_path, {"net": small_model()}, **ONE_TARGET)
    farm_cli("sweep", manifest)
    trial = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "trial"), str(ROOT)])}
    sweep = [sys.executable, "-m", "farm", "sweep", manifest, "--name", "new-vela", "--json"]
    assert not json.loads(subprocess.check_output(sweep, env=trial))[0]["cached"]
    assert [farm_json("show", run)["vela_version"] for run in ("nightly", "new-vela")] == [
        version("ethos-u-vela"),
        "5.99",
    ]
    assert farm_json("diff", "nightly", "new-vela")["unchanged"] == 1


def test_an_unfinished_or_cancelled_run_makes_no_baseline(tmp_path):
    manifest = write_manifest(tmp_path, {"net": small_model()})
    assert "1 to 200" in farm_cli("sweep", manifest, "--name", "", exit_code=2).stderr
    farm_cli("sweep", manifest, "--detach")
    assert "farm wait 1" in farm_cli("baseline", exit_code=2).stderr
    farm_cli("cancel", 1)
    assert "farm retry 1" in farm_cli("baseline", exit_code=2).stderr


def test_nothing_escapes_the_gate():
    known = entry(model="known", status="no_fit")
    accepted = baseline_of([entry(model="old name"), entry(model="estimator"), known]).entries
    run = [
        entry(model="new name"),
        entry(model="estimator", cycles_by="vela"),
        entry(model="new and broken", status="failed"),
        known,
    ]
    failing = {change.model for change in gate("a", "b", accepted, run, 1).regressions}
    assert failing == {"old name", "estimator", "new and broken"}


def test_a_baseline_is_read_as_editors_save_it_and_damage_is_refused(tmp_path):
    baseline, path = baseline_of(entry(model=name) for name in HOSTILE_NAMES), tmp_path / "base.json"
    text = baseline.encode().decode()
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_baseline(path) == baseline
    results = json.loads(text)["results"]
    for damaged in (
        "",
        f"<<<<<<< HEAD\n{text}",
        text.replace('"cycles": 1000,', ""),
        text.replace('"cycles": 1000', '"cycles": "1000"'),
        text.replace('"cycles": 1000', '"cycles": 1000, "joules": 1'),
        text.replace('"options": {}', '"options": ' + '{"a":' * 100_000),
        *(json.dumps({"farm_baseline": 1, "results": each}) for each in ([], results * 2)),
    ):
        path.write_text(damaged, "utf-8")
        with pytest.raises(UsageError, match="is not a baseline"):
            read_baseline(path)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_workflow_is_valid():
    subprocess.run(["actionlint", WORKFLOW], check=True)


def test_the_workflows_steps_fail_until_their_baseline_is_committed(tmp_path):
    job = yaml.safe_load(WORKFLOW.read_text())["jobs"]["gate"]
    *building, comparing = (step["run"] for step in job["steps"] if "farm " in step.get("run", ""))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | job["env"] | {"PATH": path, "GITHUB_STEP_SUMMARY": "summary.md"}

    def exit_code(script):
        return subprocess.run(["bash", "-e", "-c", script], env=environment).returncode

    write_manifest(tmp_path, {"broken": b"not a model"}, **ONE_TARGET)
    assert [exit_code(script) for script in (*building, comparing)] == [0, 0, 2]
    Path("baseline.json").write_bytes(baseline_of([entry(model="broken", target="ethos-u55-128")]).encode())
    assert exit_code(comparing) == 1
    assert "ok -> failed" in Path("summary.md").read_text()
    shutil.copy("results/baseline.json", "baseline.json")
    assert exit_code(comparing) == 0
