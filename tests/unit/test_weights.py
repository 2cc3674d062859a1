"""Weight and scale streams."""

import multiprocessing
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.npu import NpuProgram, random_inputs
from tests.support.operator_models import operator_model
from workers.npu.accelerators import ACCELERATORS
from workers.npu.commands import Span, WeightFormat
from workers.npu.errors import StreamError
from workers.npu.memory import read_span
from workers.npu.weights.cache import SizedCache
from workers.npu.weights.codec import WeightReader, encode_scale_streams, encode_weight_streams
from workers.npu.weights.fast import compress_fast, decompress_fast
from workers.npu.weights.order import WeightLayout
from workers.npu.weights.scales import Scales, decode_scales, encode_scales
from workers.pipeline.formats.tflite.read import read_model

U55_AND_U65 = [each for each in ACCELERATORS.values() if each.family != "u85"]
SMALL = WeightLayout(U55_AND_U65[2], (16, 3, 3, 16), False, WeightFormat(), 1, (1, 1), (1, 1), 16, 8)
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


@st.composite
def layouts(draw):
    accelerator, depthwise = draw(st.sampled_from(U55_AND_U65)), draw(st.booleans())
    taps, pair = st.integers(1, 9), st.tuples(st.integers(1, 2), st.integers(1, 2))
    inputs = 1 if depthwise else draw(st.integers(1, 40))
    return WeightLayout(
        accelerator=accelerator,
        shape=(draw(st.integers(1, 50)), draw(taps), draw(taps), inputs),
        depthwise=depthwise,
        format=WeightFormat(part_kernel=draw(st.booleans())),
        ifm_size=draw(st.integers(1, 2)),
        stride=draw(pair),
        dilation=draw(pair),
        block_depth=16 * draw(st.integers(1, 8)),
        output_group=accelerator.micro_block.depth,
    )


def random_weights(shape, seed=0):
    return np.random.default_rng(seed).integers(-255, 256, shape, np.int16)


@quick
@given(layouts(), st.integers(0, 49))
def test_any_range_of_channels_survives_a_round_trip(layout, start):
    weights = random_weights(layout.shape)[start % layout.shape[0] :]
    streams = encode_weight_streams(weights, layout)
    assert len(streams) == min(layout.accelerator.cores, len(weights))
    assert all(len(stream) % 16 == 0 for stream in streams)
    reader = WeightReader(layout.accelerator)
    decoded = reader.decode(tuple(streams), replace(layout, shape=weights.shape))
    np.testing.assert_array_equal(decoded, weights)


@quick
@given(
    st.sampled_from(U55_AND_U65),
    st.lists(
        st.tuples(st.integers(-(1 << 39), (1 << 39) - 1), st.integers(0, (1 << 32) - 1), st.integers(0, 63)),
        min_size=1,
    ),
)
def test_scales_survive_a_round_trip(accelerator, records):
    scales = Scales(*np.array(records, np.int64).T)
    decoded = decode_scales(encode_scales(scales, accelerator, 32), len(records), accelerator, 32)
    np.testing.assert_array_equal(decoded, scales)


@pytest.mark.parametrize("accelerator", ["ethos-u55-32", "ethos-u55-128", "ethos-u65-512", "ethos-u85-512"])
@pytest.mark.parametrize("name", ["conv_depth_first", "conv_part_kernel"])
def test_velas_weights_decode_to_the_models_and_run_at_another_block_depth(name, accelerator):
    model = operator_model(name, "int8")
    program = NpuProgram(model, accelerator, optimise="Size")
    (expected,) = program.run(random_inputs(model))
    (kernel,) = program.kernels
    reader = WeightReader(program.accelerator)
    weights, scales = reader.weights(kernel, program.regions), reader.scales(kernel, program.regions)
    np.testing.assert_array_equal(weights, read_model(model).main.operators[0].inputs[1].values)

    block = kernel.block._replace(depth=32 if kernel.block.depth == 16 else 16)
    kernel = replace(kernel, block=block)
    streams = encode_weight_streams(weights, WeightLayout.of(kernel, program.accelerator))
    cores = len(streams)
    streams += encode_scale_streams(scales, kernel, program.accelerator)
    program.regions |= {3 + index: np.frombuffer(stream, np.uint8) for index, stream in enumerate(streams)}
    spans = tuple(Span(3 + index, 0, len(stream)) for index, stream in enumerate(streams))
    program.commands = [replace(kernel, weights=spans[:cores], scales=spans[cores:])]
    np.testing.assert_array_equal(program.run(random_inputs(model))[0], expected)


def refusals(flips):
    """How many of some streams, each with one bit flipped, are refused. The reader must outlive them."""
    weights = random_weights(SMALL.shape) // 8
    (stream,) = encode_weight_streams(weights, SMALL)
    refused = 0
    reader = WeightReader(SMALL.accelerator)
    for position in range(1, flips + 1):
        damaged = bytearray(stream)
        damaged[position * 41] ^= 1 << position % 8
        try:
            reader.decode((bytes(damaged),), SMALL)
        except StreamError:
            refused += 1
    with pytest.raises(StreamError, match="corrupt"):
        reader.decode((stream[:160],), SMALL)
    np.testing.assert_array_equal(reader.decode((stream,), SMALL), weights)
    return refused


def test_a_corrupt_stream_is_an_exception(capfd):
    assert refusals(30) > 0
    assert capfd.readouterr() == ("", "")


def test_a_corrupt_stream_is_an_exception_in_a_daemonic_process():
    process = multiprocessing.get_context("fork").Process(target=refusals, args=(3,), daemon=True)
    process.start()
    process.join()
    assert process.exitcode == 0


def test_a_stream_for_another_shape_is_refused():
    streams = tuple(encode_weight_streams(random_weights(SMALL.shape), SMALL))
    reader = WeightReader(SMALL.accelerator)
    with pytest.raises(StreamError, match="holds 4608 values and needs 2304"):
        reader.decode(streams, replace(SMALL, shape=(8, 3, 3, 16)))
    with pytest.raises(StreamError, match="only padding belongs"):
        reader.decode(streams, replace(SMALL, shape=(16, 3, 3, 15)))


def test_the_cache_drops_what_was_used_longest_ago():
    cache = SizedCache(10)
    cache.put("a", 1, 4)
    cache.put("b", 2, 4)
    cache.get("a")
    cache.put("c", 3, 4)
    assert [cache.get(key) for key in "abc"] == [1, None, 3]


@quick
@given(st.integers(-255, 0), st.sampled_from([1, 3, 4, 5, 16, 17, 256]), st.booleans(), st.integers(0, 9))
def test_fast_weights_survive_a_round_trip(lowest, span, always_raw, seed):
    values = np.random.default_rng(seed).integers(lowest, lowest + span, 1024, np.int16)
    stream = compress_fast(values, always_raw)
    np.testing.assert_array_equal(decompress_fast(stream), values)
    assert len(stream) == 32 + (1024 if always_raw or span > 16 else 512 if span > 4 else 256)


@pytest.mark.parametrize("accelerator", ["ethos-u85-256", "ethos-u85-1024"])
def test_u85_streams_are_encoded_again_in_each_format(accelerator):
    """Fast weights and scales come out as Vela's bytes. Our standard encoder is another one."""
    formats = set()
    names = ("conv_depth_first", "conv_three_values", "conv_nine_values", "conv_sparse", "depthwise")
    models = (*(operator_model(name, "int8") for name in names), operator_model(names[0], "int16"))
    for model, disabled in product(models, ((), ("FWD",))):
        program = NpuProgram(model, f"{accelerator}+sram_only", disabled_features=disabled)
        kernel, reader = program.kernels[0], WeightReader(program.accelerator)
        weights, layout = (
            reader.weights(kernel, program.regions),
            WeightLayout.of(kernel, program.accelerator),
        )
        streams = encode_weight_streams(weights, layout)
        np.testing.assert_array_equal(reader.decode(tuple(streams), layout), weights)
        if layout.format.fast:
            assert streams == [read_span(program.regions, span) for span in kernel.weights]
        scales = reader.scales(kernel, program.regions)
        stream = read_span(program.regions, kernel.scales[0])
        assert encode_scale_streams(scales, kernel, program.accelerator) == [stream]
        formats.add("fast" if layout.format.fast else "sparse" if layout.format.sparse else "standard")
    assert formats == {"standard", "sparse", "fast"}
