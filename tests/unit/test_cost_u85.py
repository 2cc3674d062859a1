"""U85's costs, against figures worked out by hand, published counts, and what a search might exploit."""

import struct

import pytest
from msgspec.structs import replace

from examples.builder import ModelBuilder
from examples.models import EXAMPLES
from farm.spec.options import VelaOptions
from farm.targets import ACCELERATORS, builtin_target, vela_target
from tests.support.npu import NpuProgram
from workers.npu.accelerators import Shape
from workers.npu.commands import Dma, DmaSide, Span, WeightFormat, chains
from workers.npu.cost.kernels import FREE, kernel_costs, work_of
from workers.npu.cost.stream import estimate_streams
from workers.npu.cost.u85 import overflow
from workers.npu.registers import U85_REGISTERS
from workers.npu.workload import Block
from workers.pipeline.formats.images import read_image
from workers.pipeline.repair.settle import settle
from workers.pipeline.system import system_of
from workers.pipeline.tune.estimate import estimate_vela_build
from workers.pipeline.vela.regor import run_regor

TARGET = builtin_target("corstone-320")
SYSTEM = system_of(TARGET)
STANDARD, PART_KERNEL = WeightFormat(), WeightFormat(part_kernel=True)


def convolution(block, depth=64, weight_format=STANDARD, weight_bytes=36_864, region=1):
    """3x3 over 16x16, to 64 channels."""
    net = ModelBuilder(0)
    kernel = NpuProgram(net.build(net.conv(net.input((1, 16, 16, depth)), 64)), TARGET).kernels[0]
    shape = Shape(16, 16, 64)
    return replace(
        kernel,
        shape=shape,
        ofm=replace(kernel.ofm, shape=shape),
        block=block,
        micro_block=Shape(2, 2, 8),
        weight_format=weight_format,
        weights=(Span(region, 0, weight_bytes),),
        scales=(Span(1, 0, 640),),
    )


def cost(*arguments, **options):
    return kernel_costs([convolution(*arguments, **options)], SYSTEM)[0]


def stock_streams(model, target):
    image = read_image(run_regor(model, target, VelaOptions()).file)
    return [stream.commands for stream in image.streams.values()]


def test_full_blocks_keep_every_mac_busy_and_sparsity_halves_the_time():
    assert cost(Shape(8, 8, 32)).macs == 16 * 16 * 64 * 64 * 9 / 256
    sparse = WeightFormat(sparse=True)
    assert cost(Shape(8, 8, 32), 128, sparse).macs == cost(Shape(8, 8, 32), 128).macs / 2


def test_tiny_blocks_wait_for_the_weight_decoder():
    weights, tiles = 64 * 64 * 9, 64
    assert cost(Shape(2, 2, 32)).macs == tiles * weights / 8
    assert cost(Shape(2, 2, 32), weight_bytes=weights // 16).macs == tiles * weights / 32
    assert cost(Shape(2, 2, 32), weight_format=WeightFormat(fast=True)).macs == tiles * weights / 32


def test_depth_first_order_pays_for_the_channels_that_pad_its_input_block():
    assert cost(Shape(8, 8, 32), 8).macs == cost(Shape(8, 8, 32), 64).macs
    assert cost(Shape(8, 8, 32), 8, PART_KERNEL).macs == cost(Shape(8, 8, 32), 8).macs / 4


def test_a_block_too_large_for_the_buffers_is_no_gain():
    assert cost(Shape(128, 128, 64), region=0).body > cost(Shape(8, 8, 32), region=0).body


def test_stripes_of_one_row_cost_more_than_the_whole():
    whole = convolution(Shape(8, 8, 32))
    row = replace(whole, shape=Shape(1, 16, 64), block=Shape(1, 16, 32), micro_block=Shape(1, 4, 8))
    striped, plain = (estimate_streams([each], SYSTEM).cycles for each in ([row] * 16, [whole]))
    assert striped > 1.9 * plain


def test_each_channel_reads_dram_no_faster_than_its_buffer_allows():
    dma = Dma(0, DmaSide(0, 0), DmaSide(1, 0), 100_000)
    assert estimate_streams([[dma]], SYSTEM).cycles == pytest.approx(100_000 / 2.66, rel=0.02)
    assert cost(Shape(8, 8, 32), region=0).body == pytest.approx(4 * 36_864 / 3.28, rel=0.02)


def test_a_dma_of_short_runs_takes_a_request_for_each():
    gather = Dma(0, DmaSide(0, 0), DmaSide(1, 0), 4, counts=(1, 5120))
    assert estimate_streams([[gather]], SYSTEM).cycles == pytest.approx(5120 * 500 / 51.2, rel=0.02)


def test_a_chain_is_one_job_whose_output_stages_add_up():
    net = ModelBuilder(0)
    x = net.input((1, 16, 16, 32))
    streams = stock_streams(net.build(net.mul(net.add(net.conv(x, 32, 1), x), x)), TARGET)
    chain = max(chains(streams[0]), key=len)
    assert len(chain) > 1
    first, *rest = kernel_costs(chain, SYSTEM)
    assert first.output == len(chain) * 16 * 16 * chain[0].shape.depth / 4
    assert set(rest) == {FREE}
    assert len(set(estimate_streams([chain], SYSTEM).kernel_ends)) == 1


@pytest.mark.parametrize("name", [name for name in ACCELERATORS if "u85" in name])
def test_no_block_of_velas_counts_as_too_large(name):
    target = builtin_target(name)
    system = system_of(target)
    for example in EXAMPLES.values():
        for chain in (each for stream in stock_streams(example(), target) for each in chains(stream)):
            assert overflow(work_of(chain, system), Block(*chain[0].block), system.accelerator) == 1


@pytest.mark.parametrize(("window", "counted"), [(1, 11_068), (3, 46_068)])
def test_a_single_layer_takes_what_the_fvp_counted(window, counted):
    """Two rows of benchmarks/published_counts.csv."""
    target = vela_target("ethos-u85-256", [], "Ethos_U85_SYS_DRAM_Low", "Dedicated_Sram_384KB").target
    net = ModelBuilder(0)
    streams = stock_streams(net.build(net.conv(net.input((1, 8, 8, 128)), 128, window)), target)
    sram, dram = target.ports
    measured = replace(target, ports=(sram, replace(dram, read_latency=250, write_latency=125)))
    assert estimate_streams(streams, system_of(measured)).cycles == pytest.approx(counted, rel=0.1)


def test_a_stream_with_branches_keeps_velas_estimate_and_says_so():
    prepared, build, _ = settle(EXAMPLES["autoencoder"](), TARGET, VelaOptions())
    assert estimate_vela_build(build, prepared, TARGET).cycles_by == "stream"
    (stream,) = build.image.streams.values()
    commands, branch = stream.payload.commands, struct.pack("<II", *U85_REGISTERS["OP_BRANCH"].words(0))
    branching = replace(build, file=build.file.replace(commands, branch + commands[len(branch) :]))
    estimate = estimate_vela_build(branching, prepared, TARGET)
    assert (estimate.cycles, estimate.cycles_by) == (build.cycles, "vela")
