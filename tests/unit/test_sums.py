"""Global pools and dense layers that add up their input in instalments."""

import random

import numpy as np
import pytest

from examples.builder import ModelBuilder
from tests.support.tuning import best_of_each_rewrite
from workers.npu.commands import Rounding, Scale
from workers.npu.simulator.rescale import rescaler
from workers.pipeline.ir import sums
from workers.pipeline.ir.sums import SUMS

TARGETS = ["ethos-u55-32", "ethos-u55-128", "ethos-u65-512"]


def summing(head, height=24, width=6, depth=32, dtype="int8", seed=0):
    net = ModelBuilder(seed, dtype)
    x = net.conv(net.input((1, height, width, 1)), depth)
    if head == "pool":
        return net.build(net.average_pool(x, (height, width)))
    if head == "mean":
        return net.build(net.mean(x))
    if head == "depthwise":
        return net.build(net.depthwise(x, (height, width), padding="VALID"))
    return net.build(net.fully_connected(net.reshape(x, (1, height * width * depth)), 10))


@pytest.mark.parametrize("seed", range(12))
def test_instalments_pass_every_check_in_less_memory(seed):
    chance, head = random.Random(seed), ("pool", "mean", "depthwise", "dense")[seed % 4]
    shape = chance.randint(17, 40), chance.randint(4, 7), chance.choice([24, 32, 40])
    dtype = "uint8" if head == "depthwise" else "int16" if seed in (4, 5) else "int8"
    found = best_of_each_rewrite(summing(head, *shape, dtype, seed), TARGETS[seed % 3], "sram")
    assert [fault for _, fault in found.values()] == [None, None]
    if "u55" in TARGETS[seed % 3]:
        assert found[SUMS][0].footprint.arena_bytes < found[""][0].footprint.arena_bytes


def test_channels_with_different_shifts_are_left_whole():
    assert set(best_of_each_rewrite(summing("depthwise"), TARGETS[1], "sram")) == {""}


@pytest.mark.parametrize("count", [2, 49, 64, 125, 126, 1000])
def test_a_narrowed_scale_rounds_every_sum_alike(count):
    shift = 31 + (count - 1).bit_length()
    scale = Scale(((1 << shift) + (1 << shift - 31)) // count, shift, Rounding.NATURAL)
    narrow, every_sum = sums._narrowed(scale, 1), np.arange(-255 * count, 255 * count + 1)
    assert narrow.multiplier < 1 << 31 <= scale.multiplier
    assert np.array_equal(*(rescaler(each)(every_sum.copy(), 255 * count) for each in (scale, narrow)))


def test_a_wrong_instalment_fails_the_schedule_check(monkeypatch):
    with_weights = sums.with_weights
    monkeypatch.setattr(
        sums, "with_weights", lambda kernel, weights, *rest: with_weights(kernel, weights[::-1], *rest)
    )
    _, fault = best_of_each_rewrite(summing("dense"), TARGETS[1], "sram")[SUMS]
    assert "computes other values" in fault
