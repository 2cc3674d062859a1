"""`farm vela` beside the real `vela`, and the CMake function in a real project."""

import csv
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from examples.models import keyword_spotter, mobilenet, segmenter
from farm.cli import cli
from farm.drop_in import flags
from tests.support.drop_in import differences

BIN = Path(sys.executable).parent
U55 = ["--accelerator-config=ethos-u55-128"]
SRAM_ONLY = [
    "--config",
    "Arm/vela.ini",
    "--system-config",
    "Ethos_U55_High_End_Embedded",
    "--memory-mode",
    "Sram_Only",
]


def run_both(folder, model, *arguments):
    (folder / "my.net.tflite").write_bytes(model)
    common = [str(folder / "my.net.tflite"), *arguments, "--output-dir"]
    subprocess.run([BIN / "vela", *common, folder / "theirs"], check=True, capture_output=True)
    done = CliRunner().invoke(cli, ["vela", *common, str(folder / "ours")], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def summary(folder):
    [row] = csv.DictReader(next(folder.glob("*_summary_*.csv")).read_text().splitlines())
    return row


@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        (mobilenet, [*U55, "--optimise", "Size", "--verbose-performance"]),
        (keyword_spotter, ["--accel", "ethos-u85-256", "--arena-cache-size", "8192", "--verbose-weights"]),
        (segmenter, [*SRAM_ONLY, "--ignore-ops", "softmax", "--show-cpu-operations"]),
        (keyword_spotter, ["--accelerator-config", "ethos-u65-256", "--cop-format", "COP2", "--timing"]),
    ],
)
def test_it_writes_velas_files_and_is_no_larger_or_slower(tmp_path, model, arguments):
    output = run_both(tmp_path, model(), *arguments)
    assert (
        differences(tmp_path / "theirs", tmp_path / "ours", flags.parse(["x", *arguments]).target.target)
        == []
    )
    ours, theirs = summary(tmp_path / "ours"), summary(tmp_path / "theirs")
    for column in list(theirs)[:13]:
        assert ours[column] == theirs[column] or float(ours[column]) == pytest.approx(float(theirs[column]))
    assert all(float(value) >= 0 for value in list(ours.values())[13:])
    assert float(re.search(r"Total SRAM used +([\d.]+) KiB", output)[1]) == round(
        float(ours["sram_memory_used"]), 2
    )
    if "Size" in arguments:
        assert float(ours["sram_memory_used"]) < float(theirs["sram_memory_used"])


@pytest.mark.parametrize("arguments", [["--cpu-tensor-alignment", "64"], ["--disable-cascading"]])
def test_a_flag_that_our_schedules_would_break_keeps_velas_bytes(tmp_path, arguments):
    run_both(tmp_path, keyword_spotter(), *U55, *arguments)
    ours, theirs = ((tmp_path / side / "my.net_vela.tflite").read_bytes() for side in ("ours", "theirs"))
    assert ours == theirs


def test_the_raw_format_has_velas_arrays(tmp_path):
    run_both(tmp_path, keyword_spotter(), *U55, "--output-format", "raw")
    ours, theirs = (np.load(tmp_path / side / "my.net_vela.npz") for side in ("ours", "theirs"))
    assert sorted(ours) == sorted(theirs)
    assert ours["scratch_size"] <= theirs["scratch_size"]


def test_it_knows_every_flag_of_velas():
    def flags_in(*command):
        text = subprocess.run([*command, "--help"], capture_output=True, text=True, check=True).stdout
        return set(re.findall(r"^  (--[\w-]+)", text, re.MULTILINE))

    assert flags_in(BIN / "farm-vela") == flags_in(BIN / "vela")
    ours, theirs = (subprocess.check_output([BIN / name, "--version"]) for name in ("farm-vela", "vela"))
    assert ours == theirs


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["m.tflite", "--enable-debug-db"], 2, "--enable-debug-db is not supported"),
        (["m.tflite", "--debug-force-legacy-core"], 2, "--debug-force-legacy-core is not supported"),
        (["m.tflite", "--separate-io-regions"], 2, "needs --cop-format COP2"),
        (["m.tflite", "--fast"], 2, "--fast"),
        ([], 2, "NETWORK"),
        (["absent.tflite"], 1, "Cannot read absent.tflite"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(arguments, code, cause):
    done = CliRunner().invoke(cli, ["vela", *arguments], catch_exceptions=False)
    assert (done.exit_code, cause in done.output) == (code, True)


PROJECT = """\
cmake_minimum_required(VERSION 3.20)
project(app C)
execute_process(COMMAND farm cmake OUTPUT_VARIABLE module OUTPUT_STRIP_TRAILING_WHITESPACE)
include(${module})
npu_farm_add_model(kws MODEL "my models/kws.tflite" TARGET ethos-u55-128 SELF_TEST OPTIONS --sram 64KiB)
add_executable(app main.c)
target_link_libraries(app kws)
"""
MAIN = (
    '#include <stdio.h>\n#include "kws.h"\nint main(void) { printf("%s %c", KWS_ARTIFACT, kws_model[4]); }\n'
)


@pytest.mark.skipif(not shutil.which("cmake") and not os.environ.get("CI"), reason="cmake is not installed")
def test_a_cmake_project_links_a_model_and_rebuilds_when_it_changes(tmp_path, monkeypatch):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def build():
        return "Tuning kws" in run("cmake", "--build", "build"), run(tmp_path / "build" / "app")

    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    model = tmp_path / "my models" / "kws.tflite"
    model.parent.mkdir()
    model.write_bytes(keyword_spotter())
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "main.c").write_text(MAIN)
    run("cmake", "-B", "build")
    tuned, first = build()
    assert tuned
    assert re.fullmatch("[0-9a-f]{64} T", first)
    assert build() == (False, first)
    model.write_bytes(keyword_spotter(seed=1))
    tuned, second = build()
    assert tuned
    assert second != first
