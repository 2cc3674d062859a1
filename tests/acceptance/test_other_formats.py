"""The commands on .pte files, TOSA graphs and raw files, as a user runs them."""

import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest

from farm.spec.options import VelaOptions
from farm.targets import builtin_target
from tests.support.builds import example, stock
from tests.support.cluster import farm_cli, farm_json
from tests.support.pte import delegate, pte, raw
from tests.support.tosa import convolutions, sliced_product
from workers.pipeline.vela.regor import run_regor

U55 = ("-t", "ethos-u55-128")
OUTPUT = Path("output/ethos-u55-128")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()


def save(name, data):
    Path("models", name).write_bytes(data)
    return Path("models", name)


def test_compiled_files_keep_their_names_through_tune_get_and_sweeps():
    save("a.PTE", pte(delegate(raw("autoencoder")), float_values=256))
    save("b_vela.tflite", stock("autoencoder"))
    save("c_vela.npz", raw("autoencoder"))
    save("samples.npz", b"not a model")
    broken = save("d.pte", pte(delegate(raw("autoencoder")))[:900])
    *tuned, failed = farm_json("tune", "models", "--goal", "sram", exit_code=1)
    names = ["a.pte", "b_vela.tflite", "c_vela.npz"]
    assert [Path(each["path"]) for each in tuned] == [OUTPUT / name for name in names]
    assert "truncated or damaged" in failed["error"]
    broken.unlink()

    for each, name in zip(tuned, names, strict=True):
        farm_cli("get", "-m", each["model"], "-o", "got")
        assert Path("got/ethos-u55-128", name).read_bytes() == (OUTPUT / name).read_bytes()
    assert "--format pte" in farm_cli("get", "-m", "a", "--format", "c", exit_code=1).stderr
    assert "overwritten" in farm_cli("get", "-m", "a", "-o", "models/a.PTE", exit_code=2).stderr

    shown = farm_json("show", "-m", "a")
    farm_cli("get", "-m", "a", "-f", "source", "-o", shlex.split(shown["command"])[2])
    [again] = farm_json(*shlex.split(shown["command"])[1:])
    assert (again["cached"], again["artifact"]) == (True, tuned[0]["artifact"])

    Path("all.toml").write_text('models = ["models"]\ntargets = ["ethos-u55-128"]\ngoal = "sram"')
    assert [each["artifact"] for each in farm_json("sweep", "all.toml")] == [
        each["artifact"] for each in tuned
    ]
    save("a.PTE", pte(delegate(raw("keyword_spotter"))))
    farm_cli("sweep", "all.toml")
    assert "a " in farm_cli("diff", exit_code=1).stdout
    farm_cli("report", "-m", "a")
    assert "planned memory" in Path("report.html").read_text()

    error = farm_json("tune", "models/a.PTE", *U55, "--sram", "1KiB", exit_code=1)[0]["error"]
    assert "planned memory" in error
    assert (OUTPUT / "a.pte.stale").exists()


def test_a_build_never_replaces_its_input_or_takes_the_wrong_extension():
    OUTPUT.mkdir(parents=True)
    file = pte(delegate(raw("autoencoder")))
    (OUTPUT / "a.pte").write_bytes(file)
    assert "is an input" in farm_cli("tune", OUTPUT / "a.pte", *U55, exit_code=2).stderr
    assert "a .pte file" in farm_cli("tune", OUTPUT / "a.pte", *U55, "-o", "a.tflite", exit_code=2).stderr
    assert "farm tune" in farm_json("build", OUTPUT / "a.pte", *U55, "-o", "b", exit_code=1)[0]["error"]
    assert (OUTPUT / "a.pte").read_bytes() == file


def test_inspect_says_the_same_of_one_stream_in_each_container():
    files = {"a.tflite": stock("keyword_spotter"), "a.npz": raw("keyword_spotter")}
    files["a.pte"] = pte(delegate(raw("keyword_spotter")), float_values=490)
    found = [farm_json("inspect", save(name, data)) for name, data in files.items()]
    [built] = farm_json("build", save("source.tflite", example("keyword_spotter")), *U55)
    for each in found:
        assert (each["accelerator"], each["hazards"]["result"]) == ("ethos-u55-128", "pass")
        assert (each["cycles"], each["arena_bytes"]) == (built["cycles"], built["arena_bytes"])
        assert each["milliseconds"] == pytest.approx(built["cycles"] / 500e3)
        assert each["costliest"] == found[0]["costliest"]
    assert found[0]["costliest"][0]["operator"] == "CONV_2D"
    assert (found[2]["reserve_bytes"], len(found[2]["cpu_operators"])) == (2450, 1)

    text = farm_cli("inspect", built["artifact"][:10], "-t", "alif-e7-he").stdout
    assert all(words in text for words in ("alif-e7-he", "estimate", "costliest"))
    assert "farm check" in farm_cli("inspect", "models/source.tflite", exit_code=1).stderr
    assert (
        "not for ethos-u55-64" in farm_cli("inspect", "models/a.pte", "-t", "himax-we2", exit_code=1).stderr
    )


def test_a_tosa_graph_needs_the_extra_and_builds_once_it_is_installed(request):
    graph = save("net.tosa", convolutions())
    if find_spec("tosa_reference_model") is None:
        assert "'.[tosa]'" in farm_json("build", graph, *U55, exit_code=1)[0]["error"]
    request.getfixturevalue("tosa_tools")

    [built] = farm_json("build", "models", *U55)
    assert (Path(built["path"]), built["checks"]["reference"]["result"]) == (OUTPUT / "net_vela.npz", "pass")
    assert farm_json("check", graph, *U55)["npu_ops"] == 7
    assert farm_json("verify", built["artifact"][:10])["result"] == "pass"
    farm_cli("vela", graph, "--accelerator-config=ethos-u55-128", "--output-format=raw", "--output-dir=vela")
    assert farm_json("verify", "vela/net_vela.npz", "--model", graph)["result"] == "pass"


def test_verify_finds_the_miscompiled_delegate_from_a_folder_of_graphs(tosa_tools):
    graphs = [save("first.tosa", convolutions()), save("second.tosa", sliced_product())]
    target = builtin_target("ethos-u55-128")
    files = (run_regor(each.read_bytes(), target, VelaOptions()).file for each in graphs)
    verdict = farm_json(
        "verify", save("net.pte", pte(*map(delegate, files))), "--model", "models", exit_code=1
    )
    assert verdict["first_difference"]["operator"] == "MATMUL"
    assert verdict["reference"]["reason"].startswith("Delegate 0: The outputs equal")
