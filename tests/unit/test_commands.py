"""Fields, payloads, DMA and rounding, on commands written by hand."""

from fractions import Fraction
from math import floor, trunc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workers.npu.accelerators import ACCELERATORS, Shape
from workers.npu.commands import FeatureMap, Rounding, Storage
from workers.npu.decode import decode
from workers.npu.errors import NotModelledError, StreamError
from workers.npu.memory import read_feature_map, write_feature_map
from workers.npu.payload import Payload, pack_payload, unpack_payload
from workers.npu.registers import REGISTERS, U55_REGISTERS, U85_REGISTERS
from workers.npu.simulator import simulate
from workers.npu.simulator.rescale import Rescaler

U55, U65, U85 = (ACCELERATORS[f"ethos-{name}"] for name in ("u55-128", "u65-256", "u85-256"))


def assemble(accelerator, **commands):
    words = []
    for name, value in commands.items():
        register = REGISTERS[accelerator.family][name]
        words += register.words(register.pack(**value if isinstance(value, dict) else {"value": value}))
    return np.array(words, "<u4").tobytes()


def run_dma(accelerator, memory, **registers):
    commands = decode(assemble(accelerator, **registers, OP_DMA_START=0, OP_STOP=0), accelerator)
    simulate(commands, accelerator, {0: memory})


@pytest.mark.parametrize("table", [U55_REGISTERS, U85_REGISTERS])
def test_no_two_commands_share_a_code_and_no_two_fields_a_bit(table):
    assert len({register.code for register in table.values()}) == len(table)
    for register in table.values():
        ones = register.unpack(-1)
        masks = [register.fields[name].pack(number) for name, number in ones.items()]
        assert sum(masks).bit_count() == sum(mask.bit_count() for mask in masks)
        assert register.unpack(register.pack(**ones)) == ones


def test_fields_pack_as_the_hardware_has_them():
    stride = U55_REGISTERS["KERNEL_STRIDE"]
    assert stride.words(stride.pack(stride_x=3, stride_y=2)) == (0x0042_0122,)
    assert stride.replace(0x42, stride_x=1) == 0x02
    backwards = U55_REGISTERS["OFM_STRIDE_X"]
    assert backwards.words(backwards.pack(value=-16)) == (0x00FF_4014, 0xFFFF_FFF0)


@pytest.mark.parametrize("height", [0, 33])
def test_a_number_that_does_not_fit_is_refused(height):
    with pytest.raises(ValueError, match="does not fit"):
        U55_REGISTERS["OFM_BLK_HEIGHT"].pack(value=height)


@pytest.mark.parametrize("cop_format", ["COP1", "COP2"])
def test_a_long_payload_survives_a_round_trip_and_a_cut_one_is_refused(cop_format):
    payload = Payload(cop_format, U55.config_word, 7, bytes(range(256)) * 1100)
    data = pack_payload(payload)
    assert unpack_payload(data) == payload
    assert data.index(payload.commands) % 16 == 0
    for size in (*range(80), len(data) - 4):
        with pytest.raises(StreamError):
            unpack_payload(data[:size])


@pytest.mark.parametrize(
    ("accelerator", "commands", "error", "message"),
    [
        (U55, assemble(U55, OP_DMA_WAIT=0), StreamError, "without a stop"),
        (U55, assemble(U55, IFM_BASE0=0)[:4], StreamError, "without a stop"),
        (U55, assemble(U85, OP_RESIZE=0), StreamError, "unknown command 0x0007"),
        (U55, assemble(U55, OP_POOL=5), StreamError, "reserved mode 5"),
        (U55, assemble(U55, IFM_UPSCALE=3, OP_POOL=0), StreamError, "IFM_UPSCALE holds the reserved"),
        (U55, assemble(U55, IFM_PAD_TOP=1, OP_POOL=0), StreamError, "no input"),
        (U85, assemble(U85, OP_BRANCH={"target": 0}), NotModelledError, "branches"),
        (U85, assemble(U85, IFM_PRECISION={"storage": 1}, OP_POOL=0), NotModelledError, "three tiles"),
    ],
)
def test_the_decoder_names_what_it_cannot_read(accelerator, commands, error, message):
    with pytest.raises(error, match=message):
        decode(commands, accelerator)


def test_u65_dma_leaves_gaps_between_runs_and_planes():
    memory = np.zeros(40, np.uint8)
    memory[:8] = range(1, 9)
    sizes = {"DMA0_LEN": 2, "DMA0_SIZE0": 2, "DMA0_SIZE1": 2, "DMA0_SKIP0": 1, "DMA0_SKIP1": 4}
    run_dma(U65, memory, DMA0_DST_REGION={"dimensions": 3}, DMA0_DST=20, **sizes)
    assert memory[20:34].tolist() == [1, 2, 0, 3, 4, 0, 0, 0, 5, 6, 0, 7, 8, 0]


def test_u85_dma_scatters_by_index_and_refuses_one_out_of_range():
    memory = np.zeros(40, np.uint8)
    memory[:4], memory[8:16] = range(1, 5), np.array([2, 0], "<i4").view(np.uint8)
    registers = {"DMA0_SRC_REGION": {"dimensions": 2}, "DMA0_DST_REGION": {"indexed": 1}, "DMA0_DST": 20}
    registers |= {"DMA0_LEN": 2, "DMA0_SIZE0": 2, "DMA0_SRC_STRIDE0": 2, "DMA0_DST_STRIDE0": 3, "DMA0_IDX": 8}
    run_dma(U85, memory, DMA0_IDX_MAX=2, **registers)
    assert memory[20:28].tolist() == [3, 4, 0, 0, 0, 0, 1, 2]
    with pytest.raises(StreamError, match="index is outside 0 to 1"):
        run_dma(U85, memory, DMA0_IDX_MAX=1, **registers)


@pytest.mark.parametrize(
    ("memory", "message"),
    [
        (np.zeros(0, np.uint8), "leaves region 0"),
        (np.zeros(31, np.uint8), "leaves region 0"),
        (np.frombuffer(bytes(32), np.uint8), "read-only"),
    ],
)
def test_a_dma_stays_within_writable_memory(memory, message):
    with pytest.raises(StreamError, match=message):
        run_dma(U55, memory, DMA0_DST=16, DMA0_LEN=16)


def test_four_bricked_tiles_follow_the_address_formula():
    shape, bases = Shape(5, 4, 21), (3000, 2000, 1000, 0)
    tiled = FeatureMap(bases, shape, Storage.MEMORY, 1, 2, 3, 3, 200, 32, 96, 2, True, True, 0)
    regions = {1: np.zeros(4000, np.uint8)}
    values = np.arange(np.prod(shape), dtype=np.int16).reshape(shape)
    write_feature_map(regions, tiled, values)
    for y, x, c in np.ndindex(shape):
        right = x >= 3
        top = 3 if right else 2
        low = y >= top
        address = (
            bases[2 * low + right] + (y - top * low) * 200 + (x - 3 * right) * 32 + c // 16 * 96 + c % 16 * 2
        )
        assert regions[1].view(np.int16)[address // 2] == values[y, x, c]
    np.testing.assert_array_equal(read_feature_map(regions, tiled), values)


def away_from_zero(number):
    return trunc(number + Fraction(1 if number >= 0 else -1, 2))


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.integers(-(1 << 47), 1 << 47), st.integers(0, (1 << 32) - 1), st.integers(20, 63))
def test_rounding_is_exact_even_where_the_product_overflows_64_bits(value, multiplier, shift):
    exact = Fraction(value * multiplier, 1 << shift)
    # As TFLite does it: a rounding multiply that drops 31 bits, then a rounding shift.
    high = floor(Fraction(value * multiplier, 1 << min(shift, 31)) + Fraction(1, 2))
    expected = {
        Rounding.DOUBLE: away_from_zero(Fraction(high, 1 << max(shift - 31, 0))),
        Rounding.DOUBLE_ASYMMETRIC: floor(Fraction(high, 1 << max(shift - 31, 0)) + Fraction(1, 2)),
        Rounding.NATURAL: floor(exact + Fraction(1, 2)),
        Rounding.SYMMETRIC: away_from_zero(exact),
        Rounding.TRUNCATE: trunc(exact),
        Rounding.FLOOR: floor(exact),
    }
    for rounding, result in expected.items():
        assert Rescaler(multiplier, shift, rounding)(np.array([value]), abs(value))[0] == result, rounding
