"""The wheel, installed as a new user would: in an empty environment, with no extra and no constraints."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from examples.models import resnet
from farm import Farm
from tests.support.cluster import ROOT, Cluster
from tests.support.services import wait_until
from tests.support.zoo import ZOO


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The `farm` command of that environment."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        folders = {name.partition("/")[0] for name in archive.namelist()}
    assert {name for name in folders if not name.endswith(".dist-info")} == {"farm", "workers"}
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", wheel], cwd=tmp_path, check=True)
    return venv / "bin/farm"


def test_a_plain_install_runs_the_whole_farm(installed, postgres, redis_server, tmp_path):
    real = ZOO / "mlperf_resnet8.tflite"
    (tmp_path / "model.tflite").write_bytes(real.read_bytes() if real.exists() else resnet())
    (tmp_path / "zoo.toml").write_text(
        'models = ["model.tflite"]\ntargets = ["himax-we2"]\nschedule = "0 2 1 1 *"'
    )
    tune = ("tune", "model.tflite", "-t", "ethos-u55-128", "--sram", "28KiB")
    db = postgres.new_database()

    def command(*args):
        return json.loads(subprocess.check_output([installed, *args, "--json"], cwd=tmp_path))

    def remote(*args):
        return command("--db", db, "--broker", redis_server.url, *args)

    remote("db", "upgrade")
    remote("schedule", "add", "zoo.toml")
    with Farm(db, redis_server.url) as farm, Cluster(farm, tmp_path, installed) as cluster:
        scheduler = cluster.start("scheduler")
        cluster.workers(2)
        [there] = remote(*tune, "-o", "remote")
        assert len({job.worker for job in farm.jobs(there["batch"])}) == 2
        assert remote("get", there["artifact"], "-o", "model.c")[0]["files"]
        assert remote("report", there["artifact"]) == {"path": "report.html"}
        wait_until(lambda: "Scheduling for" in scheduler.log.read_text())
        assert scheduler.poll() is None
        assert [each.log for each in cluster.processes if "Traceback" in each.log.read_text()] == []

    [here] = command(*tune, "-o", "local")
    assert (here["cached"], there["scheduled_by"]) == (False, "farm")
    assert Path(tmp_path, there["path"]).read_bytes() == Path(tmp_path, here["path"]).read_bytes()
