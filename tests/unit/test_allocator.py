"""The allocator and the free-space search, against byte-by-byte checks."""

from itertools import combinations

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from workers.pipeline.cascade.memory.allocate import allocate, peak_of
from workers.pipeline.cascade.memory.liveness import Life, steady_life
from workers.pipeline.cascade.memory.memory_map import Occupancy
from workers.pipeline.cascade.transfers.free_space import FreeSpace

seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@st.composite
def lives(draw):
    size = draw(st.integers(1, 200))
    spans = st.tuples(st.integers(0, size - 1), st.integers(1, size))
    starts, lengths = np.array(draw(st.lists(spans, min_size=1, max_size=5))).T
    return Life(size, draw(st.integers(0, 6)), starts, np.minimum(starts + lengths, size))


def live_addresses(life, address, step):
    if not life.first <= step < life.stop:
        return set()
    return set(range(address + life.starts[step - life.first], address + life.ends[step - life.first]))


@seeded
@given(st.lists(lives(), min_size=1, max_size=9), st.integers(0, 400))
def test_live_bytes_never_meet(buffers, goal):
    addresses = allocate(buffers, [0] * len(buffers), goal, moves=60)
    assert all(address >= 0 and address % 16 == 0 for address in addresses)
    for first, second in combinations(zip(buffers, addresses, strict=True), 2):
        assert not any(live_addresses(*first, step) & live_addresses(*second, step) for step in range(12))
    assert peak_of(buffers, addresses) <= peak_of(
        buffers, allocate(buffers, [0] * len(buffers), goal, moves=0)
    )


def test_an_output_overwrites_the_input_behind_it():
    rows = np.arange(10) * 64
    source = Life(640, 0, rows, np.full(10, 640))
    target = Life(640, 0, np.zeros(10, int), rows + 64)
    assert allocate([source, target], [0, 1], goal=704, moves=50) == [64, 0]


def test_moves_find_what_first_fit_misses():
    buffers = [steady_life(0, 0, 64), steady_life(0, 1, 32), steady_life(1, 2, 32), steady_life(2, 2, 64)]
    assert peak_of(buffers, allocate(buffers, [0] * 4, 96, moves=0)) == 128
    assert peak_of(buffers, allocate(buffers, [0] * 4, 96, moves=200)) == 96


@seeded
@given(
    st.lists(
        st.tuples(st.integers(0, 9), st.integers(0, 3), st.integers(0, 500), st.integers(1, 120)), max_size=8
    ),
    st.integers(0, 9),
    st.integers(1, 20),
    st.booleans(),
)
def test_free_space_is_found_exactly_when_there_is_some(taken, first, units, from_top):
    boxes = [(step, step + more, start, start + size) for step, more, start, size in taken]
    space = FreeSpace(Occupancy(*np.array(boxes, int).reshape(-1, 4).T), 640, 0, from_top)
    size = 16 * units
    free = [
        address
        for address in range(0, 640 - size + 1, 16)
        if not any(
            a <= first + 1 and first <= b and start < address + size and address < end
            for a, b, start, end in boxes
        )
    ]
    assert space.find(first, first + 1, size) in (free or [None])
