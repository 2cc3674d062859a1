"""The time that a kernel takes when it has the ports to itself."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workers.npu.commands import BRICK, FeatureMap, Kernel
from workers.npu.cost.system import System
from workers.npu.rounding import Numbers, ceil_divide, round_up
from workers.npu.shram import input_block
from workers.npu.workload import SUB_KERNEL, Block, Workload, stacked, workload_of

_BLOCKS_IN_FLIGHT = 4
_SCALE_BYTES = 10  # for each output channel
_SCALE_BYTES_IN_FLIGHT = 256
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


class _Transfer(NamedTuple):
    port: Numbers
    cycles: Numbers  # that it keeps the port busy, over the whole kernel
    latency: Numbers


def kernel_costs(kernels: Sequence[Kernel], system: System) -> list[Cost]:
    if not kernels:
        return []

    def site(feature_map: FeatureMap) -> Site:
        return Site(system.port_of(feature_map.region), feature_map.bricked, feature_map.stride_x)

    costs = estimate(
        stacked([workload_of(kernel, system.accelerator) for kernel in kernels]),
        stacked([Block(*kernel.block) for kernel in kernels]),
        (
            stacked([site(kernel.ifm) for kernel in kernels]),
            stacked([site(kernel.inputs[-1]) for kernel in kernels]),
            stacked([site(kernel.ofm) for kernel in kernels]),
        ),
        stacked([streams_of(kernel, system) for kernel in kernels]),
        system,
    )
    return [Cost(*row) for row in np.array(costs).T.tolist()]


def streams_of(kernel: Kernel, system: System) -> Streams:
    weights, scales = (
        (sum(span.length for span in spans), system.port_of(spans[0].region) if spans else 0)
        for spans in (kernel.weights, kernel.scales)
    )
    return Streams(*weights, *scales)


def estimate(
    work: Workload, block: Block, sites: tuple[Site, Site, Site], streams: Streams, system: System
) -> Cost:
    """`sites` are those of the input, the second input and the output. All arguments broadcast."""
    shape = (work.height, work.width, work.depth)
    counts = Block(*map(ceil_divide, shape, block))
    tiles = counts.height * counts.width
    blocks = tiles * counts.depth
    first = _read_input(work, block, counts, sites[0], system)
    second = _read_second_input(work, block, counts, sites[1], system)
    write = _write_output(work, block, sites[2], system)
    fetches = [
        _Transfer(port, tiles * size / _bus(system, port).bandwidth, 0)
        for size, port in (streams[:2], streams[2:])
    ]
    ports = [
        sum(np.where(each.port == port, each.cycles, 0) for each in (first, second, write, *fetches))
        for port in (0, 1)
    ]

    macs = _mac_cycles(work, block, counts, system)
    bricked_lanes = (work.accumulator_size == 0) & (sites[2].bricked > 0)
    output = work.output_cycles * work.height * work.width * _channels(work.depth, bricked_lanes)
    scale_waits = _SCALE_BYTES * work.depth * tiles / _SCALE_BYTES_IN_FLIGHT
    output = np.maximum(
        output, work.has_weights * scale_waits * _bus(system, streams.scale_port).read_latency
    )

    fetch = np.maximum(*(each.latency + each.cycles / blocks for each in (first, second)))
    store = write.latency + write.cycles / blocks
    in_flight = (blocks * (fetch + store) + macs + output) / _BLOCKS_IN_FLIGHT
    body = np.maximum.reduce(np.broadcast_arrays(macs, output, in_flight, *ports))
    jobs = np.where(work.input_block_depth, ceil_divide(work.input_depth, work.input_block_depth + 1e-9), 1)
    head = np.maximum(first.latency + first.cycles / blocks / jobs, second.latency + second.cycles / blocks)
    tail = np.minimum(macs, output) / blocks + store
    return Cost(*np.broadcast_arrays(body, head, tail, body / blocks, macs, output, *ports))


class _Buses(NamedTuple):
    bandwidth: Numbers
    burst: Numbers
    read_latency: Numbers
    write_latency: Numbers


def _bus(system: System, port: Numbers) -> _Buses:
    return _Buses(*np.array(system.ports).T[:, np.asarray(port, int)])


def _channels(depth: Numbers, bricked: Numbers) -> Numbers:
    return np.where(bricked, round_up(depth, BRICK), depth)


def _mac_cycles(work: Workload, block: Block, counts: Block, system: System) -> Numbers:
    unit_height, unit_width, unit_depth = system.accelerator.micro_block
    unit_columns = np.where((work.flattens > 0) & (work.height == 1), unit_height * unit_width, unit_width)

    def extents(size: Numbers, step: Numbers, count: Numbers, unit: Numbers) -> list[tuple[Numbers, Numbers]]:
        """How many blocks have how many micro-blocks, along one axis: the whole ones, then the last."""
        return [(count - 1, ceil_divide(step, unit)), (1, ceil_divide(size - (count - 1) * step, unit))]

    step = sum(
        down * across * np.maximum(work.least_step_cycles, work.step_cycles * height * width)
        for down, height in extents(work.height, block.height, counts.height, unit_height)
        for across, width in extents(work.width, block.width, counts.width, unit_columns)
    )
    return step * work.mac_steps * ceil_divide(work.depth, unit_depth) / system.accelerator.cores


def _read_input(work: Workload, block: Block, counts: Block, site: Site, system: System) -> _Transfer:
    def extent(size: Numbers, count: Numbers, stride: Numbers, window: Numbers, padded: Numbers) -> Numbers:
        """Summed over blocks and sub-kernels, so neighbours read their overlap twice."""
        reach = (size - count) * stride * ceil_divide(window, SUB_KERNEL) + count * window - padded
        return ceil_divide(reach, 1 + (work.upscale > 0))

    rows = extent(work.height, counts.height, work.stride_y, work.window_height, work.padded_rows)
    columns = extent(work.width, counts.width, work.stride_x, work.window_width, work.padded_columns)
    sums_channels = work.input_block_depth > 0
    channels = _channels(np.where(sums_channels, work.input_depth, work.depth), site.bricked)
    elements = rows * columns * channels * np.where(sums_channels, counts.depth, 1)
    return _read(elements, work.input_size, input_block(work, block, system.accelerator), site, system)


def _read_second_input(work: Workload, block: Block, counts: Block, site: Site, system: System) -> _Transfer:
    """Along an axis that is broadcast, each block reads one element."""
    rows: Numbers = np.where(work.second_rows, work.height, counts.height)
    columns = np.where(work.second_columns, work.width, counts.width)
    channels = np.where(work.second_channels, _channels(work.depth, site.bricked), counts.depth)
    read = Block(block.height, np.where(work.second_columns, block.width, 1), block.depth)
    port, cycles, latency = _read(rows * columns * channels, work.input_size, read, site, system)
    return _Transfer(port, cycles * work.second_input, latency * work.second_input)


def _read(elements: Numbers, size: Numbers, block: Block, site: Site, system: System) -> _Transfer:
    pixel = block.depth * size
    nhwc_run = np.where(site.pixel_bytes == pixel, pixel * block.width, pixel)
    run = np.where(site.bricked, BRICK * size * block.width, nhwc_run)
    bus = _bus(system, site.port)
    return _Transfer(site.port, _burst_cycles(elements * size, run, bus), bus.read_latency)


def _write_output(work: Workload, block: Block, site: Site, system: System) -> _Transfer:
    size = work.output_size
    pixel, brick = block.depth * size, BRICK * size * system.accelerator.cores
    whole_rows = (block.depth <= BRICK) & (site.pixel_bytes == pixel)
    nhwc_run = np.where(
        whole_rows, pixel * block.width, np.minimum(pixel, brick).clip(max=_LONGEST_NHWC_WRITE)
    )
    run = np.where(site.bricked, brick * block.width, nhwc_run)
    total = work.height * work.width * _channels(work.depth, site.bricked) * size
    bus = _bus(system, site.port)
    return _Transfer(site.port, _burst_cycles(total, run, bus), bus.write_latency)


def _burst_cycles(size: Numbers, run: Numbers, bus: _Buses) -> Numbers:
    """A contiguous run that is shorter than a burst costs a whole one."""
    return size * bus.burst / np.minimum(run, bus.burst) / bus.bandwidth
