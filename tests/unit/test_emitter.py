"""The emitter, against Vela's own streams and against its rules."""

import pytest
from msgspec.structs import replace

from examples.models import keyword_spotter, mobilenet, resnet
from farm.spec.options import VelaOptions
from farm.targets import builtin_target
from tests.support.npu import NpuProgram
from tests.support.random_graphs import random_model
from tests.support.reemission import reemission_counts
from workers.npu.accelerators import ACCELERATORS, Shape
from workers.npu.commands import Dma, DmaSide, Wait
from workers.npu.decode import decode
from workers.npu.emit.stream import emit
from workers.pipeline.repair.settle import settle

TARGETS = [name for name, accelerator in ACCELERATORS.items() if accelerator.family != "u85"]


@pytest.mark.parametrize("optimise", ["Performance", "Size"])
@pytest.mark.parametrize("name", TARGETS)
def test_velas_streams_come_out_again(name, optimise):
    target, waits = builtin_target(name), 0
    for model in (resnet(), mobilenet(), keyword_spotter(dtype="int16"), *map(random_model, range(4))):
        counts = reemission_counts(settle(model, target, VelaOptions(optimise=optimise))[1], target)
        assert counts["other SHRAM"] == counts["other waits"] == counts["other registers"] == 0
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
        return [each.registers["AB_START"] for each in decode(emit(stripes, accelerator), accelerator)]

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
    commands = decode(emit([needed, *others, convolution], accelerator), accelerator)
    waits = {n: replace(each, offset=0) for n, each in enumerate(commands) if isinstance(each, Wait)}
    assert waits == {place: Wait(0, for_dma=True, outstanding=outstanding)}


def test_a_block_that_overflows_shram_is_refused(convolution):
    with pytest.raises(ValueError, match="does not fit in SHRAM"):
        emit([replace(convolution, block=Shape(32, 32, 16))], ACCELERATORS["ethos-u55-128"])
