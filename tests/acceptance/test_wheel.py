"""The wheel, unpacked away from the checkout."""

import json
import os
import subprocess
import sys
import zipfile

from examples.models import autoencoder
from tests.support.cluster import ROOT


def test_the_wheel_migrates_and_builds_by_itself(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"farm", "workers"}

    def farm(*args):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, "-m", "farm", *args], cwd=tmp_path, env=environment)

    (tmp_path / "model.tflite").write_bytes(autoencoder())
    assert b"revision" in farm("db", "upgrade")
    assert json.loads(farm("build", "model.tflite", "-t", "ethos-u55-128", "--json"))[0]["status"] == "ok"
