"""Stripes and rolling buffers, against a byte-by-byte replay."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from examples.builder import ModelBuilder
from tests.support.tuning import Tuner, random_pricer
from workers.pipeline.cascade.groups import Group
from workers.pipeline.cascade.options import DEFAULT_SEARCH
from workers.pipeline.cascade.rolling import Ring, rolling_buffer
from workers.pipeline.cascade.stripes import Interleaving, StripeConfig, accesses_of
from workers.pipeline.ir.box import Range
from workers.pipeline.ir.buffers import Buffer, Grid
from workers.pipeline.ir.parts import Part


def running_order(interleaving, parts):
    """Each stripe as its Part and its box. `parts` are in the program's order."""
    stripes = {
        step: (part, part.box.with_rows(top, bottom))
        for part, (places, boxes) in zip(reversed(parts), interleaving.stripes, strict=True)
        for step, top, bottom in zip(
            interleaving.steps[places], *map(np.ndarray.tolist, boxes.rows), strict=True
        )
    }
    return [stripes[step] for step in range(len(interleaving.steps))]


def addresses(view):
    rows, columns, channels = np.ix_(*map(np.arange, view.shape))
    bricks, lanes = divmod(channels, 16) if view.bricked else (0, channels)
    offsets = rows * view.stride_y + columns * view.stride_x + bricks * view.stride_c
    return (view.bases[0] + offsets + lanes * view.element_size).ravel()


def replay(program, stripes):
    """For each operand, who wrote the bytes that it read; and who wrote each byte last."""
    writers, seen = [np.full(buffer.size, -1) for buffer in program.tensors], set()
    for part, box in stripes:
        (kernel,) = part.cut(box)
        for slot in part.slots[:-1]:
            read = addresses(kernel.inputs[slot])
            found = writers[part.tensors[slot]][read]
            seen.update((part, slot, *each) for each in zip(read.tolist(), found.tolist(), strict=True))
        writers[part.tensors[-1]][addresses(kernel.ofm)] = part.number
    return seen, np.concatenate(writers)


@pytest.mark.parametrize("seed", range(8))
def test_stripes_cover_each_part_and_keep_every_dependence(seed):
    draw, program = random.Random(seed), random_pricer(seed).program
    for bottom_up in (False, True):
        stop = draw.choice([at + 1 for at, node in enumerate(program.nodes) if isinstance(node, Part)][2:])
        config, parts = draw.choice(DEFAULT_SEARCH.stripe_configs), []
        interleaving = Interleaving(program, config, bottom_up)
        while len(parts) < 6 and isinstance(part := program.nodes[stop - len(parts) - 1], Part):
            parts.insert(0, part)
            rows = interleaving.prepend(part).boxes.rows
            covered = [row for each in zip(*rows, strict=True) for row in range(*each)]
            assert sorted(covered) == list(range(part.rows))
            assert rows.size.max() <= max(config.rows, part.quantum)
        seen, written = replay(program, running_order(interleaving, parts))
        expected, finally_written = replay(program, [(part, part.box) for part in parts])
        assert seen <= expected  # a strided stripe skips the rows between its windows
        assert np.array_equal(written, finally_written)


def test_the_two_convolutions_of_the_architecture_page():
    net = ModelBuilder(0)
    pricer = Tuner(net.build(net.conv(net.conv(net.input((1, 6, 8, 16)), 16, kernel=3), 16, kernel=3))).pricer
    group = Group(pricer.program, pricer.system, 4, StripeConfig(2, False))
    group.prepend()
    ((_, buffer),) = group.prepend()[1].values()
    order = running_order(group.interleaving, pricer.program.parts())
    names = [f"{'AB'[part.number]}{box.rows.start}:{box.rows.stop}" for part, box in order]
    assert names == ["A0:2", "A2:3", "B0:2", "A3:5", "B2:4", "A5:6", "B4:6"]
    assert buffer == Ring(4 * 8 * 16, 4)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.integers(1, 4), st.integers(1, 5), st.integers(1, 4), st.integers(1, 8), st.booleans(), st.booleans()
)
def test_a_rolling_buffer_keeps_each_row_until_its_last_read(
    stride, window, height, count, bottom_up, has_grid
):
    rows, touches, written = (count - 1) * stride + window, [], 0
    for top in range(0, count * stride, stride):
        while written < top + window:
            touches.append((True, written, written := min(written + height, rows)))
        touches.append((False, top, top + window))
    if bottom_up:
        touches = [(writes, rows - stop, rows - start) for writes, start, stop in touches]
    buffer, pitch = Buffer(rows * 32, Grid(rows, 2, 16, 1) if has_grid else None), 32
    _, starts, stops = np.array(touches).T * (pitch // buffer.row_bytes)
    rolling = rolling_buffer(
        accesses_of(np.arange(len(touches)), Range(starts, stops), buffer), buffer, False
    )

    def place(row):
        if isinstance(rolling, Ring):
            return row % rolling.rows * pitch
        piece = rolling.cuts.searchsorted(row * pitch, "right") - 1
        return piece % rolling.slots * (rolling.size // rolling.slots) + row * pitch - rolling.cuts[piece]

    held = {}
    for writes, start, stop in touches:
        if writes:
            held |= {place(row): row for row in range(start, stop)}
        assert [held[place(row)] for row in range(start, stop)] == list(range(start, stop))
    assert max(held) + pitch <= rolling.size <= buffer.size
    assert has_grid or not isinstance(rolling, Ring)
    if has_grid and (isinstance(rolling, Ring) or rolling.slots > 1):
        assert rolling.size <= (window + height - 1) * pitch
