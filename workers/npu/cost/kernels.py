"""The time that a kernel takes when it has the ports to itself."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from workers.npu.commands import BRICK, FeatureMap, Kernel, chains
from workers.npu.cost.channels import Traffic, channel_limits, port_cycles, read, write
from workers.npu.cost.system import System
from workers.npu.cost.u85 import chain_workload, decoding_cycles, overflow
from workers.npu.rounding import Numbers, ceil_divide, round_up
from workers.npu.shram import input_block
from workers.npu.workload import SUB_KERNEL, Block, Workload, stacked, workload_of

_BLOCKS_IN_FLIGHT = 4
_SCALE_BYTES = 10  # for each output channel
_LONGEST_NHWC_WRITE = 64


class Site(NamedTuple):
    """Where a feature map lies, and how."""

    port: Numbers
    bricked: Numbers
    pixel_bytes: Numbers  # from one column to the next


class Streams(NamedTuple):
    """A kernel's encoded weights and scales."""

    weight_bytes: Numbers
    weight_port: Numbers
    scale_bytes: Numbers
    scale_port: Numbers


class Cost(NamedTuple):
    """In cycles."""

    body: Numbers  # from its first block's start to its last block's, and one period more
    head: Numbers  # to fetch its first job
    tail: Numbers  # to finish and write its last block
    period: Numbers  # of one block
    macs: Numbers
    output: Numbers
    port0: Numbers
    port1: Numbers


FREE = Cost(0, 0, 0, 0, 0, 0, 0, 0)


def kernel_costs(kernels: Sequence[Kernel], system: System) -> list[Cost]:
    """One for each kernel. A chain runs as one: its first kernel bears the cost, and the rest are free."""
    if not kernels:
        return []
    groups = list(chains(kernels))
    costs = estimate(
        stacked([work_of(chain, system) for chain in groups]),
        stacked([Block(*chain[0].block) for chain in groups]),
        tuple(map(stacked, zip(*(_sites(chain, system) for chain in groups), strict=True))),
        stacked([streams_of(chain[0], system) for chain in groups]),
        system,
    )
    rows = zip(np.array(costs).T.tolist(), groups, strict=True)
    return [cost for row, chain in rows for cost in (Cost(*row), *[FREE] * (len(chain) - 1))]


def work_of(chain: Sequence[Kernel], system: System) -> Workload:
    """Of one kernel, or of the kernels of a U85 chain."""
    if system.accelerator.family == "u85":
        return chain_workload(chain, system.accelerator)
    return workload_of(chain[0], system.accelerator)


def _sites(chain: Sequence[Kernel], system: System) -> tuple[Site, Site, Site]:
    """Of several further inputs, the one behind the longest latency stands for all."""

    def site(feature_map: FeatureMap) -> Site:
        return Site(system.port_of(feature_map.region), feature_map.bricked, feature_map.stride_x)

    first, *others = [each for kernel in chain for each in kernel.inputs] or [chain[0].ifm]
    second = max(others, key=lambda each: system.bus_of(each.region).read_latency, default=first)
    return site(first), site(second), site(chain[-1].ofm)


def streams_of(kernel: Kernel, system: System) -> Streams:
    weights, scales = (
        (sum(span.length for span in spans), system.port_of(spans[0].region) if spans else 0)
        for spans in (kernel.weights, kernel.scales)
    )
    return Streams(*weights, *scales)


def estimate(work: Workload, block: Block, sites: tuple[Site, ...], streams: Streams, system: System) -> Cost:
    """`sites` are those of the input, the second input and the output. All arguments broadcast."""
    shape = (work.height, work.width, work.depth)
    counts = Block(*map(ceil_divide, shape, block))
    tiles = counts.height * counts.width
    blocks = tiles * counts.depth
    first = _read_input(work, block, counts, sites[0], system)
    second = _read_second_input(work, block, counts, sites[1], system)
    written = _write_output(work, block, sites[2], system)
    limits = channel_limits(system.accelerator)
    weight_limit = np.where(work.fast_weights, limits.fast_weights, limits.weights)
    weights = read(tiles * streams.weight_bytes, np.inf, streams.weight_port, weight_limit, system)
    scales = read(tiles * streams.scale_bytes, np.inf, streams.scale_port, limits.scales, system)
    ports = [port_cycles(port, (first, second, weights, scales), written) for port in (0, 1)]

    macs = _mac_cycles(work, block, counts, system)
    if system.accelerator.family == "u85":  # the other families' least step stands for their decoders
        macs = np.maximum(macs, tiles * decoding_cycles(work, streams.weight_bytes, system.accelerator))
        macs = macs * overflow(work, block, system.accelerator)
    bricked_lanes = (work.accumulator_size == 0) & (sites[2].bricked > 0)
    output = work.output_cycles * work.height * work.width * _channels(work.depth, bricked_lanes)
    scale_waits = work.has_weights * _SCALE_BYTES * work.depth * tiles / limits.scales
    output = np.maximum(output, scale_waits * scales.latency)

    # Blocks pass through three stages. Without MACs, both inputs come through one channel.
    fetching = np.where(
        work.accumulator_size, np.maximum(first.cycles, second.cycles), first.cycles + second.cycles
    )
    summing = np.maximum(macs, weights.cycles)
    storing = np.maximum(output, written.cycles)
    latency = np.maximum(first.latency, second.latency)
    paths = blocks * (latency + written.latency) + fetching + macs + output + written.cycles
    body = reduce(np.maximum, (fetching, summing, storing, paths / _BLOCKS_IN_FLIGHT, *ports))
    body = body + work.has_weights * weights.latency
    jobs = np.where(work.input_block_depth, ceil_divide(work.input_depth, work.input_block_depth + 1e-9), 1)
    head = latency + np.minimum(fetching, summing) / blocks / jobs
    tail = written.latency + np.minimum(np.maximum(fetching, summing), storing) / blocks
    return Cost(*np.broadcast_arrays(body, head, tail, body / blocks, macs, output, *ports))


def _channels(depth: Numbers, bricked: Numbers) -> Numbers:
    return np.where(bricked, round_up(depth, BRICK), depth)


def _mac_cycles(work: Workload, block: Block, counts: Block, system: System) -> Numbers:
    if system.accelerator.family == "u85":
        unit_height, unit_columns, unit_depth = work.unit_height, work.unit_width, work.unit_depth
    else:
        unit_height, unit_width, unit_depth = system.accelerator.micro_block
        unit_columns = np.where(
            (work.flattens > 0) & (work.height == 1), unit_height * unit_width, unit_width
        )

    def extents(size: Numbers, step: Numbers, count: Numbers, unit: Numbers) -> list[tuple[Numbers, Numbers]]:
        """How many blocks have how many micro-blocks, along one axis: the whole ones, then the last."""
        return [(count - 1, ceil_divide(step, unit)), (1, ceil_divide(size - (count - 1) * step, unit))]

    step = sum(
        down * across * np.maximum(work.least_step_cycles, work.step_cycles * height * width)
        for down, height in extents(work.height, block.height, counts.height, unit_height)
        for across, width in extents(work.width, block.width, counts.width, unit_columns)
    )
    cores = 1 if system.accelerator.family == "u85" else system.accelerator.cores
    return step * work.mac_steps * ceil_divide(work.depth, unit_depth) / cores


def _read_input(work: Workload, block: Block, counts: Block, site: Site, system: System) -> Traffic:
    def extent(size: Numbers, count: Numbers, stride: Numbers, window: Numbers, padded: Numbers) -> Numbers:
        """Summed over blocks and sub-kernels, so neighbours read their overlap twice."""
        reach = (size - count) * stride * ceil_divide(window, SUB_KERNEL) + count * window - padded
        return ceil_divide(reach, 1 + (work.upscale > 0))

    rows = extent(work.height, counts.height, work.stride_y, work.window_height, work.padded_rows)
    columns = extent(work.width, counts.width, work.stride_x, work.window_width, work.padded_columns)
    sums_channels = work.input_block_depth > 0
    channels = _channels(np.where(sums_channels, work.input_depth, work.depth), site.bricked)
    passes = np.where(sums_channels, counts.depth, 1)
    size = rows * columns * channels * passes * work.input_share * work.input_size
    limits = channel_limits(system.accelerator)
    limit = np.where(work.accumulator_size, limits.input, limits.elementwise)
    run = _read_run(input_block(work, block, system.accelerator), work.input_size, site)
    return read(size, run, site.port, limit, system)


def _read_second_input(work: Workload, block: Block, counts: Block, site: Site, system: System) -> Traffic:
    """Along an axis that is broadcast, each block reads one element."""
    rows: Numbers = np.where(work.second_rows, work.height, counts.height)
    columns = np.where(work.second_columns, work.width, counts.width)
    channels = np.where(work.second_channels, _channels(work.depth, site.bricked), counts.depth)
    matrix = counts.height * counts.width * work.depth * work.input_depth
    size = np.where(work.operand_weights, matrix, rows * columns * channels) * work.input_size
    job = Block(block.height, np.where(work.second_columns, block.width, 1), block.depth)
    run, limit = _read_run(job, work.input_size, site), channel_limits(system.accelerator).elementwise
    traffic = read(size * work.second_input, run, site.port, limit, system)
    return traffic._replace(latency=traffic.latency * (work.second_input > 0))


def _read_run(job: Block, size: Numbers, site: Site) -> Numbers:
    """The bytes that lie side by side in what one job reads."""
    pixel = job.depth * size
    nhwc_run = np.where(site.pixel_bytes == pixel, pixel * job.width, pixel)
    return np.where(site.bricked, BRICK * size * job.width, nhwc_run)


def _write_output(work: Workload, block: Block, site: Site, system: System) -> Traffic:
    size = work.output_size
    cores = 1 if system.accelerator.family == "u85" else system.accelerator.cores
    pixel, brick = block.depth * size, BRICK * size * cores
    whole_rows = (block.depth <= BRICK) & (site.pixel_bytes == pixel)
    nhwc_run = np.where(
        whole_rows, pixel * block.width, np.minimum(pixel, brick).clip(max=_LONGEST_NHWC_WRITE)
    )
    run = np.where(site.bricked, brick * block.width, nhwc_run)
    total = work.height * work.width * _channels(work.depth, site.bricked) * size
    return write(total, run, site.port, system)
