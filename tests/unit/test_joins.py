"""Runs of small pools that are joined, and tensors that are written in pieces."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from examples.builder import ModelBuilder
from tests.support.tuning import Tuner


def test_the_arg_max_of_a_large_picture_needs_little_more_than_its_input():
    net = ModelBuilder()
    x = net.input((1, 257, 257, 9))
    options, real = schema.ArgMaxOptionsT(schema.TensorType.INT32), np.asarray(net.real[x].argmax(3))
    tuner = Tuner(net.build(net.operator("ARG_MAX", [x, net.parameter(3)], real, options, dtype="int32")))
    assert len(tuner.pricer.program.parts()) < 10 < 10_000 < len(tuner.lowered.joined)
    assert tuner.best("sram").score.footprint.arena_bytes < 1.1 * x.size


@pytest.mark.parametrize("size", [38, 39, 40])
def test_a_padded_tensor_rolls_whether_or_not_its_last_border_is_read(size):
    net = ModelBuilder()
    wide = net.conv(net.input((1, size, size, 1)), 32)
    pooled = net.max_pool(net.pad(wide, [(0, 0), (1, 1), (1, 1), (0, 0)]), 3, 2)
    assert Tuner(net.build(net.conv(pooled, 2))).best("sram").score.footprint.arena_bytes < wide.size / 3


def test_a_concatenation_of_rows_is_present_only_as_far_as_it_is_written():
    net = ModelBuilder()
    bands = [net.conv(net.input((1, rows, 8, 4)), 32) for rows in (4, 12)]
    program = Tuner(net.build(net.conv(net.concat(bands, 1), 4))).pricer.program
    (presence,) = (each for each in program.presences.values() if len(each.births) > 1)
    (first, share), (second, _) = presence.births
    assert share in (0.25, 0.75)
    assert [presence.absent(first, stop) for stop in (first, second, second + 1)] == [1, 1 - share, 0]
