"""The whole model's time: in results, as a limit, and in comparisons."""

import shlex

import numpy as np
import pytest

from examples.builder import ModelBuilder
from examples.models import resnet
from farm import Farm
from farm.report.reproduce import command
from farm.spec.errors import UsageError
from farm.spec.request import Model
from farm.spec.times import parse_clock, parse_time
from tests.support.cluster import farm_cli, farm_json
from tests.support.sweeps import small_model, write_manifest

U55 = "ethos-u55-128"


@pytest.fixture
def local():
    with Farm(concurrency=1) as farm:
        yield farm


def edged(floats=True):
    net = ModelBuilder()
    x = net.quantize(net.float_input((1, 32, 32, 8))) if floats else net.input((1, 32, 32, 8))
    y = net.conv(x, 4, kernel=1)
    return net.build(net.dequantize(y) if floats else y)


def with_unknown_operator():
    net = ModelBuilder()
    x = net.dequantize(net.conv(net.input((1, 4, 4, 4)), 4))
    return net.build(net.moved("SIGN", [x], np.sign(net.real[x])))


def test_times_and_clocks_are_read_as_people_write_them():
    assert {
        parse_time(each) for each in (30, "30", "30ms", "30 MS", "0.03s", "30_000us", "30000\u00b5s")
    } == {30}
    assert {parse_clock(each) for each in (4e8, "400MHz", "0.4 ghz", "400e6")} == {400_000_000}
    for wrong in ("", "0ms", "-1", "fast", "30KiB", "nan", "inf", "1e999"):
        with pytest.raises(UsageError, match="is not a time"):
            parse_time(wrong)
    with pytest.raises(UsageError, match="is not a clock"):
        parse_clock(400)


def test_latency_is_the_npus_time_and_the_cpus_each_at_its_own_clock(farm):
    [built] = farm.build(Model("edged", edged()), "renesas-ra8p1")
    assert built.latency_ms == pytest.approx(built.cycles / 500e3 + built.cpu_cycles / 1e6, abs=1e-5)
    assert built.latency_ms == pytest.approx(built.npu_ms + built.cpu_ms)
    shown = farm.show(built.artifact).entry
    assert (shown.latency_ms, shown.cpu_cycles, shown.unpriced) == (built.latency_ms, built.cpu_cycles, ())
    [slowed] = farm.build(Model("edged", edged()), "renesas-ra8p1", cpu_clock="250MHz")
    assert slowed.cpu_ms == pytest.approx(4 * built.cpu_ms, abs=1e-5)


def test_the_saving_that_int_io_promises_is_the_one_that_it_gives(local):
    [floats], [integers] = (local.build(Model("edged", edged()), U55, int_io=each) for each in (False, True))
    [note] = (each for each in floats.notes if "would save" in each)
    assert f"({floats.cpu_cycles - integers.cpu_cycles:,} CPU cycles)" in note
    assert f"up to {floats.sram_bytes - integers.sram_bytes:,} bytes of SRAM" in note
    assert not any("would save" in each for each in integers.notes)


def test_an_operator_with_no_price_is_named_and_meets_no_limit(local, tmp_path):
    (path := tmp_path / "sign.tflite").write_bytes(with_unknown_operator())
    [built] = local.build(path, U55)
    assert (built.latency_ms, built.cpu_cycles, built.unpriced) == (None, None, ("SIGN",))
    assert "CPU unknown (SIGN)" in " ".join(farm_cli("show", built.artifact).stdout.split())
    for refused in (*local.build(path, U55, latency="1s"), *local.tune(path, U55, latency="1s")):
        assert refused.status == "no_fit"
        assert "no estimate for SIGN" in refused.error


def test_the_limit_gives_the_smallest_build_that_keeps_it(local, tmp_path):
    model = Model("resnet", resnet())
    [quickest], [smallest] = (local.tune(model, U55, goal=goal) for goal in ("cycles", "sram"))
    limit = (quickest.latency_ms + smallest.latency_ms) / 2
    [kept] = local.tune(model, U55, goal="sram", latency=limit)
    assert kept.latency_ms <= limit < smallest.latency_ms
    assert smallest.sram_bytes < kept.sram_bytes < quickest.sram_bytes
    [exact] = local.tune(model, U55, goal="sram", latency=smallest.latency_ms)
    assert exact.artifact == smallest.artifact
    [refused] = local.tune(model, U55, latency=quickest.latency_ms / 2)
    assert (refused.status, refused.artifact) == ("no_fit", None)
    assert "the quickest takes" in refused.error


def test_a_build_is_held_to_the_limit_and_its_command_repeats_it(local, tmp_path):
    (path := tmp_path / "edged.tflite").write_bytes(edged())
    [built] = local.build(path, "nxp-imx93", latency="1s")
    flags = shlex.split(command(local.show(built.artifact)))[3:]
    assert farm_json("build", path, *flags, "-o", tmp_path)[0]["job"] == built.job
    [refused] = local.build(path, "nxp-imx93", latency=built.latency_ms - 0.001)
    assert refused.status == "no_fit"


def test_a_manifest_has_the_limit_and_a_diff_leads_with_time(local, tmp_path):
    local.sweep(write_manifest(tmp_path, {"m": edged(floats=False)}, targets=[U55]))
    local.sweep(write_manifest(tmp_path, {"m": edged()}, targets=[U55]))
    [change] = local.diff().regressions
    assert [(each.metric, each.significant) for each in change.deltas[:2]] == [
        ("latency_ms", True),
        ("cpu_ms", False),
    ]
    manifest = write_manifest(
        tmp_path, {"m": edged(), "s": small_model()}, 'latency = "0.2ms"', targets=[U55]
    )
    assert [each.status for each in local.sweep(manifest)] == ["no_fit", "ok"]
