"""Boxes and the propagator, against what each output element reads."""

import random
from itertools import product

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support.tuning import random_pricer
from workers.npu.commands import Kind
from workers.pipeline.ir.box import Box, Propagator, Range, Reach


def test_the_worked_example():
    propagator = Propagator(Reach(2, 3, 1, 9), Reach(2, 3, 1, 9), Reach.everything(4))
    box = Box(Range(0, 2), Range(2, 4), Range(16, 32))
    assert propagator.propagate(box) == Box(Range(0, 4), Range(3, 8), Range(0, 4))
    assert propagator.rows.padding(box.rows) == (1, 0)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(*(st.integers(*each) for each in ((1, 3), (1, 7), (0, 3), (1, 20), (1, 2), (0, 8), (1, 8))))
def test_a_reach_bounds_exactly_what_its_outputs_read(stride, extent, pad, size, upscale, start, count):
    taps = [output * stride - pad + tap for output in range(start, start + count) for tap in range(extent)]
    assume(min(taps) < size and max(taps) >= 0)
    reach, outputs = Reach(stride, extent, pad, size, upscale), Range(start, start + count)
    assert reach.stored(outputs) == (max(min(taps), 0) // upscale, min(max(taps), size - 1) // upscale + 1)
    assert reach.padding(outputs) == (max(-min(taps), 0), max(max(taps) + 1 - size, 0))
    many = reach.stored(Range(np.array([0, start]), np.array([1, start + count])))
    assert (many.start[1], many.stop[1]) == reach.stored(outputs)


def address(view, row, column, channel):
    bricks, lane = divmod(channel, 16) if view.bricked else (0, channel)
    offset = row * view.stride_y + column * view.stride_x + bricks * view.stride_c
    return view.bases[0] + offset + lane * view.element_size


def operands(kernel, row, column, channel):
    """For each view, the addresses behind one output element. None stands for padding."""
    window, found = kernel.window, []
    for view in (*kernel.inputs, kernel.ofm):
        if kernel.kind is Kind.ELEMENTWISE or view is not kernel.ifm:
            place = (at % size for at, size in zip((row, column, channel), view.shape, strict=True))
            found.append([address(view, *place)])
            continue
        height, width = window.reach(*kernel.shape[:2])
        rows = range(height - window.pad_top - window.pad_bottom)
        columns = range(width - window.pad_left - window.pad_right)
        sums, scale = kernel.kind is Kind.CONV or kernel.mode == "REDUCE_SUM", 2 if window.upscale else 1
        taps = product(
            np.arange(window.height) + row * window.stride_y - window.pad_top,
            np.arange(window.width) + column * window.stride_x - window.pad_left,
            (0, view.shape.depth - 1) if sums else (channel,),
        )
        found.append(
            [
                address(view, y // scale, x // scale, c) if y in rows and x in columns else None
                for y, x, c in taps
            ]
        )
    return found


def random_box(part, draw):
    unit = 2 if part.kernel.window.upscale else 1
    starts = [draw.randrange(0, *each) for each in zip(part.kernel.shape, (unit, unit, 16), strict=True)]
    return Box(
        *(Range(a, draw.randint(a + 1, size)) for a, size in zip(starts, part.kernel.shape, strict=True))
    )


@pytest.mark.parametrize("seed", range(8))
def test_a_cut_of_a_part_reads_and_writes_what_the_whole_does(seed):
    draw, program = random.Random(seed), random_pricer(seed).program
    parts = [part for part in program.parts() if part.can_stripe]
    assert parts
    for part in parts * 3:
        box = random_box(part, draw)
        (kernel,), touched = part.cut(box), program.touched(part, box)
        assert kernel.shape == box.shape
        for corner in product(*((0, axis.size - 1) for axis in box)):
            addresses = operands(kernel, *corner)
            assert addresses == operands(
                part.kernel, *(axis.start + at for axis, at in zip(box, corner, strict=True))
            )
            for slot, rows in zip(part.slots, (each.rows for each in touched), strict=True):
                row_bytes = program.tensors[part.tensors[slot]].row_bytes
                assert all(
                    each is None or rows.start <= each // row_bytes < rows.stop for each in addresses[slot]
                )
