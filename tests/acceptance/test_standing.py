"""What results say of themselves: against Vela's build, against their budgets, and while they are made."""

import csv
import io
from pathlib import Path

import pytest

from examples.builder import ModelBuilder
from examples.models import resnet, segmenter
from farm import Farm
from farm.spec.request import Model
from tests.support.cluster import farm_cli, farm_json
from tests.support.sweeps import small_model, write_manifest

U55 = "ethos-u55-128"


@pytest.fixture(autouse=True)
def in_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def words(*command):
    return " ".join(farm_cli(*command).stdout.split())


def test_a_tune_stands_against_the_build_that_vela_alone_gives(tmp_path):
    manifest = write_manifest(tmp_path, {"resnet": resnet()}, 'goal = "sram"', targets=[U55], mode="tune")
    [tuned] = farm_json("sweep", manifest)
    tune = ("tune", "models", "-t", U55, "--goal", "sram")
    [velas] = farm_json(*tune, "--scheduler", "vela")
    rival = tuned["against_vela"]
    assert (rival["cycles"], rival["sram_bytes"], rival["fits"]) == (
        velas["cycles"],
        velas["sram_bytes"],
        True,
    )
    line = f"SRAM bytes {velas['sram_bytes']:,} -> {tuned['sram_bytes']:,} (-"
    assert line in words(*tune)
    assert line in words("show", "nightly")
    farm_cli("report")
    page = Path("report.html").read_text("utf-8")
    assert f"{tuned['sram_bytes'] / velas['sram_bytes'] - 1:+.1%} SRAM (geometric means over 1)" in page
    assert f"prints {rival['printed_cycles']:,} cycles" in page

    tight = tuned["sram_bytes"] + tuned["reserve_bytes"]
    assert "Nothing of Vela's fits" in words(*tune, "--sram", tight)


def test_a_group_stands_against_velas_builds_of_the_whole_group():
    models = [Model("a", small_model()), Model("b", small_model(1, kernel=5))]
    with Farm() as farm:
        ours, velas = (
            farm.tune(models, U55, goal="sram", together=True, scheduler=by) for by in ("any", "vela")
        )
    assert ours[0].against_vela.shared_sram_bytes == velas[0].shared_sram_bytes > ours[0].shared_sram_bytes


def test_a_runs_report_has_milliseconds_and_headroom(tmp_path):
    manifest = write_manifest(tmp_path, {"net": small_model()}, 'sram = "64KiB"', 'flash = "1MiB"')
    built = farm_json("sweep", manifest)[1]  # on himax-we2, at 400 MHz
    farm_cli("report")
    matrix = Path("report.html").read_text("utf-8").partition("<details")[0]
    spare = 65536 - built["sram_bytes"] - built["reserve_bytes"]
    assert f"{built['cycles'] / 400_000:.3g} ms" in matrix
    assert f"of SRAM to spare ({100 * spare // 65536}%)" in matrix
    assert "of flash to spare (99%)" in matrix


def test_repairs_are_stored_and_shown():
    net = ModelBuilder()
    x = net.conv(net.input((1, 32, 32, 3)), 8)
    x = net.conv(net.slice(x, (0, 0, 0, 0), x.shape, (1, 2, 2, 1)), 8)  # which Vela miscompiles
    Path("net.tflite").write_bytes(net.build(net.conv(x, 8)))
    [built] = farm_json("build", "net.tflite", "-t", U55)
    assert [(each["kind"], each["operator"]) for each in built["repairs"]] == [("copy", "CONV_2D")]
    assert farm_json("show", built["artifact"])["repairs"] == built["repairs"]
    farm_cli("report", built["artifact"])
    assert f"CONV_2D {built['repairs'][0]['name']}: a copy is added" in Path("report.html").read_text("utf-8")


def test_check_leads_with_what_is_not_plain_npu_work():
    Path("net.tflite").write_bytes(segmenter())
    said = words("check", "net.tflite", "-t", U55)
    assert said.index("is on the CPU") < said.index("CONV_2D")
    assert ("runs on" in said, "runs on" in words("check", "net.tflite", "-t", U55, "--all")) == (False, True)


def test_progress_names_the_models_and_its_total_stays():
    seen = []
    with Farm(on_progress=seen.append, concurrency=1) as farm:
        farm.tune([Model("a", small_model()), Model("b", small_model(1))], U55)
    assert {each.requests for each in seen} == {2}
    assert (seen[-1].answered, seen[-1].total > 2) == (2, True)
    assert any(each.models for each in seen)
    assert {name for each in seen for name in each.models} <= {"a", "b"}


def test_an_empty_listing_has_the_header_of_a_full_one(tmp_path):
    def rows(*command):
        return list(csv.reader(io.StringIO(farm_cli(*command, "--csv").stdout)))

    empty = {command: rows(*command.split()) for command in ("artifacts", "jobs", "schedule list", "wait")}
    assert rows("workers")[0][0] == "name"
    manifest = write_manifest(tmp_path, {"net": small_model()}, 'schedule = "0 2 * * *"', targets=[U55])
    farm_cli("schedule", "add", manifest)
    farm_cli("sweep", manifest)
    empty["diff"] = rows("diff", 1, 1)
    for command, found in empty.items():
        header, _ = rows(*command.split())
        assert found == [header], command
