"""PyTorch's transpose between planes and pixels, done in two other ways."""

import pytest
from msgspec.structs import replace

from examples.builder import ModelBuilder
from tests.support.tuning import best_of_each_rewrite
from workers.pipeline.ir import transposes
from workers.pipeline.ir.transposes import CONVOLUTION, STRIDED


def planar(shape=(3, 24, 16), dtype="int8", order=(0, 2, 3, 1), planar_output=False):
    net = ModelBuilder(0, dtype)
    x = net.conv(net.transpose(net.input((1, *shape)), order), 2, 3, 2)
    return net.build(net.transpose(x, (0, 3, 1, 2)) if planar_output else x)


@pytest.mark.parametrize("target", ["ethos-u55-32", "ethos-u55-128", "ethos-u65-512"])
def test_both_rewrites_pass_every_check_and_the_convolution_is_quicker(target):
    found = best_of_each_rewrite(planar(), target, "cycles")
    assert {rewrite: fault for rewrite, (_, fault) in found.items()} == {
        "": None,
        STRIDED: None,
        CONVOLUTION: None,
    }
    assert found[CONVOLUTION][0].cycles < found[""][0].cycles


def test_strided_copies_need_less_memory():
    found = best_of_each_rewrite(planar((3, 48, 48)), "ethos-u55-128", "sram")
    assert found[STRIDED][1] is None
    assert found[STRIDED][0].footprint.arena_bytes < found[""][0].footprint.arena_bytes


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (planar(dtype="int16", planar_output=True), {"", STRIDED}),
        (planar((3, 7, 5)), {"", STRIDED}),
        (planar((16, 24, 16)), {"", STRIDED}),
        (planar(order=(0, 2, 1, 3)), {""}),
    ],
    ids=[
        "int16, and back to planes",
        "pixels that fill no groups",
        "too many channels to convolve",
        "another permutation",
    ],
)
def test_a_rewrite_is_offered_only_where_it_is_exact(model, expected):
    found = best_of_each_rewrite(model, "ethos-u55-128", "cycles")
    assert {rewrite: fault for rewrite, (_, fault) in found.items()} == dict.fromkeys(expected)


def test_a_wrong_rewrite_fails_the_schedule_check(monkeypatch):
    copies = transposes._strided_copies

    def two_channels_swapped(transpose, accelerator):
        first, second, third = copies(transpose, accelerator)
        return replace(first, ifm=second.ifm), replace(second, ifm=first.ifm), third

    monkeypatch.setattr(transposes, "_strided_copies", two_channels_swapped)
    _, fault = best_of_each_rewrite(planar(), "ethos-u55-128", "cycles")[STRIDED]
    assert "computes other values" in fault
