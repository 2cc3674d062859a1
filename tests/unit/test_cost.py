"""The stream cost model, against figures worked out by hand and against Regor's totals."""

import statistics
from math import inf

import pytest
from msgspec.structs import replace

from examples.builder import ModelBuilder
from examples.models import EXAMPLES
from farm.spec.options import VelaOptions
from farm.targets import builtin_target
from tests.support.npu import NpuProgram
from workers.npu.accelerators import Shape
from workers.npu.commands import Dma, DmaSide, Span, Wait
from workers.npu.cost.channels import read
from workers.npu.cost.kernels import kernel_costs
from workers.npu.cost.stream import estimate_streams
from workers.npu.cost.timeline import START_CYCLES
from workers.pipeline.repair.settle import settle
from workers.pipeline.system import system_of
from workers.pipeline.tune.candidates import vela_candidate

TARGET = builtin_target("ethos-u55-128")
SYSTEM = system_of(TARGET)
WEIGHT_BYTES = 4096


def convolution(block, weight_region=1):
    """3x3 over 16x16x32, to as many channels."""
    net = ModelBuilder(0)
    (kernel,) = NpuProgram(net.build(net.conv(net.input((1, 16, 16, 32)), 32)), TARGET).kernels[:1]
    shape = Shape(16, 16, 32)
    streams = {"weights": (Span(weight_region, 0, WEIGHT_BYTES),), "scales": (Span(weight_region, 0, 0),)}
    return replace(
        kernel, shape=shape, ofm=replace(kernel.ofm, shape=shape), block=block, offset=0, **streams
    )


def cycles(*commands):
    return estimate_streams([commands], SYSTEM).cycles


def test_full_blocks_keep_every_mac_busy_and_small_ones_do_not():
    full, small = kernel_costs([convolution(Shape(4, 4, 16)), convolution(Shape(2, 2, 16))], SYSTEM)
    assert full.macs == 16 * 16 * 32 * 32 * 9 / 128
    assert small.macs == 4 * full.macs
    assert full.output == 16 * 16 * 32 / 2


def test_weights_are_read_again_for_each_spatial_block():
    (cost,) = kernel_costs([convolution(Shape(4, 8, 16), weight_region=0)], SYSTEM)
    assert cost.port1 == 8 * WEIGHT_BYTES
    assert cost.body == cost.port1 + 64  # the wait for the first of them


def test_a_dma_hides_behind_a_kernel_unless_it_is_waited_for():
    kernel, dma = convolution(Shape(8, 8, 16)), Dma(0, DmaSide(0, 0), DmaSide(1, 1 << 20), 8000)
    assert cycles(dma) == 8000 + 64 + START_CYCLES["u55"]
    assert cycles(dma, kernel) == cycles(kernel)
    assert cycles(dma, Wait(0, True, 0), kernel) == cycles(dma) + cycles(kernel)


def test_a_full_dma_queue_holds_up_the_kernel_behind_it():
    kernel, dma = convolution(Shape(8, 8, 16)), Dma(0, DmaSide(0, 0), DmaSide(1, 1 << 20), 8000)
    assert cycles(dma, dma, kernel) == cycles(dma) + cycles(kernel)


def test_a_dma_and_a_kernel_share_the_flash():
    kernel = convolution(Shape(4, 8, 16), weight_region=0)
    dma = Dma(0, DmaSide(0, 0), DmaSide(1, 1 << 20), 8000)
    assert cycles(dma, kernel) == pytest.approx(8 * WEIGHT_BYTES + 8000, rel=0.02)


def test_blockdep_hides_the_gap_between_kernels():
    kernel = convolution(Shape(8, 8, 16))
    assert cycles(kernel, replace(kernel, blockdep=3)) < cycles(kernel, replace(kernel, blockdep=0))


@pytest.mark.parametrize("name", ["ethos-u55-64", "ethos-u55-128", "ethos-u55-256"])
def test_it_agrees_with_regor_on_stock_builds(name):
    target, ratios = builtin_target(name), []
    for example in EXAMPLES.values():
        prepared, build, _ = settle(example(), target, VelaOptions())
        ratios.append(vela_candidate(prepared, target, VelaOptions()).score.cycles / build.cycles)
    assert statistics.median(ratios) == pytest.approx(1, abs=0.1)


def test_short_runs_cost_a_request_each_which_matters_only_behind_a_long_latency():
    def slowdown(name):
        system = system_of(builtin_target(name))
        short, whole = (read(4096, run, 0, inf, system).cycles for run in (8, 4096))
        return short / whole

    assert (slowdown("ethos-u55-128"), slowdown("renesas-ra8p1")) == (4, 1)
