"""The emitter, against Vela's own streams and against its rules."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from examples.models import keyword_spotter, mobilenet, resnet
from farm.spec.options import VelaOptions
from farm.targets import builtin_target
from tests.support.npu import NpuProgram
from tests.support.operator_models import operator_model
from tests.support.random_graphs import random_model
from tests.support.reemission import reemission_counts
from workers.npu.accelerators import ACCELERATORS, Shape
from workers.npu.commands import Activation, Dma, DmaSide, Rounding, Scale, Wait, WeightFormat, Window
from workers.npu.decode import decode
from workers.npu.families import family_of
from workers.pipeline.repair.settle import settle


def round_trip(commands, accelerator):
    return decode(family_of(accelerator).emit(commands), accelerator)


@pytest.mark.parametrize("optimise", ["Performance", "Size"])
@pytest.mark.parametrize("name", ACCELERATORS)
def test_velas_streams_come_out_again(name, optimise):
    target, waits = builtin_target(name), 0
    for model in (resnet(), mobilenet(), keyword_spotter(dtype="int16"), *map(random_model, range(4))):
        counts = reemission_counts(settle(model, target, VelaOptions(optimise=optimise))[1], target)
        assert counts["other waits"] == counts["other registers"] == 0
        assert counts["higher BLOCKDEP"] == 0
        assert counts["lower BLOCKDEP"] < counts["operations"] / 2
        waits += counts["waits"]
    assert waits


def test_a_last_stripe_of_one_row_keeps_the_accumulators_of_the_others():
    accelerator = ACCELERATORS["ethos-u55-256"]
    kernels = NpuProgram(mobilenet(), "ethos-u55-256").kernels
    pointwise = next(each for each in kernels if each.weights and each.window.height == 1)

    def accumulator_starts(*heights):
        shapes = (pointwise.shape._replace(height=height) for height in heights)
        stripes = [replace(pointwise, shape=shape, block=Shape(2, 32, 48)) for shape in shapes]
        return [each.shram.accumulator_start for each in round_trip(stripes, accelerator)]

    tall, last = accumulator_starts(2, 1)
    assert last == tall < accumulator_starts(1)[0]


@pytest.fixture(scope="module")
def convolution():
    return next(each for each in NpuProgram(resnet(), "ethos-u55-128").kernels if each.weights[0].region == 1)


@pytest.mark.parametrize(("name", "place", "outstanding"), [("ethos-u55-256", 3, 0), ("ethos-u65-256", 4, 1)])
def test_a_dma_is_waited_for_however_many_followed_it(convolution, name, place, outstanding):
    accelerator, (weights,) = ACCELERATORS[name], convolution.weights
    convolution = replace(convolution, block=Shape(2, 2, 16))
    needed = Dma(0, DmaSide(0, 0), DmaSide(1, weights.address), weights.length)
    others = [Dma(0, DmaSide(0, 0), DmaSide(1, (n + 1) << 20), 16) for n in range(3)]
    commands = round_trip([needed, *others, convolution], accelerator)
    waits = {n: replace(each, offset=0) for n, each in enumerate(commands) if isinstance(each, Wait)}
    assert waits == {place: Wait(0, for_dma=True, outstanding=outstanding)}


def test_a_block_that_overflows_shram_is_refused(convolution):
    with pytest.raises(ValueError, match="does not fit in SHRAM"):
        round_trip([replace(convolution, block=Shape(32, 32, 16))], ACCELERATORS["ethos-u55-128"])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.data())
def test_every_typed_field_reaches_the_stream(convolution, data):
    def number(low, high):
        return data.draw(st.integers(low, high))

    steps = number(1, 3), number(1, 3), number(1, 2), number(1, 2)
    window = Window(5, 3, *steps, *(number(0, 2) for _ in range(4)))
    size = Shape(*window.input_size(*convolution.shape[:2]), number(1, 40))
    rounding = data.draw(st.sampled_from([Rounding.DOUBLE, Rounding.NATURAL, Rounding.TRUNCATE]))
    activation = Activation((number(-128, 0), number(0, 127)))
    kernel = replace(
        convolution,
        window=window,
        block=Shape(2, 2, 16),
        ifm=replace(convolution.ifm, shape=size, zero_point=number(-128, 127), bricked=bool(number(0, 1))),
        weight_format=WeightFormat(part_kernel=bool(number(0, 1))),
        arithmetic=replace(convolution.arithmetic, activation=activation, ofm_scale=Scale(rounding=rounding)),
    )
    (again,) = round_trip([kernel], ACCELERATORS["ethos-u55-128"])
    assert replace(again, offset=kernel.offset, shram=kernel.shram) == kernel


def test_the_rounding_of_a_pools_input_is_kept():
    pool = NpuProgram(operator_model("average_pool", "int8"), "ethos-u55-128").kernels[0]
    natural = Scale(rounding=Rounding.NATURAL)
    pool = replace(pool, arithmetic=replace(pool.arithmetic, ifm_scale=natural, ifm2_scale=natural))
    assert round_trip([pool], ACCELERATORS["ethos-u55-128"])[0].arithmetic == pool.arithmetic
