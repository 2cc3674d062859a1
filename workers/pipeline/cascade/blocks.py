"""Block-config records: for a layer's signature, the few blocks that are best in some schedule."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from workers.npu.accelerators import Shape
from workers.npu.commands import ARENA, CONSTANTS, Kernel
from workers.npu.cost.kernels import Site, Streams
from workers.npu.cost.system import System
from workers.npu.families import family_of
from workers.npu.rounding import Numbers, ceil_divide
from workers.npu.workload import Block, Workload
from workers.pipeline.cascade.options import DEFAULT_SEARCH, SearchOptions

BlockRecord = tuple[Shape, ...]
BlockRecords = dict[Workload, BlockRecord]


def signature_of(chain: Sequence[Kernel], system: System) -> Workload:
    """All that a layer's record depends on, beside the hardware. Its weights' values are no part of it."""
    return family_of(system.accelerator).workload(chain)._replace(padded_rows=0, padded_columns=0)


def tune_blocks(layer: Workload, system: System, options: SearchOptions = DEFAULT_SEARCH) -> BlockRecord:
    """Price every valid block for each kind of stripe and placement, and keep the winners."""
    blocks = family_of(system.accelerator).valid_blocks(layer)
    heights = np.array(sorted({layer.height, *(h for h in options.sampled_heights if h < layer.height)}))
    stripes = layer._replace(height=heights[:, None])
    fast, constants = system.port_of(system.fast_region), system.port_of(CONSTANTS)
    per_step = options.bytes_per_step if layer.input_block_depth else options.bytes_per_depthwise_step
    weight_bytes = layer.has_weights * layer.depth * (10 + layer.mac_steps * per_step)
    winners: set[int] = set()
    for sites in _sampled_sites(layer, system):
        for weight_port in {fast, constants} if layer.has_weights else {fast}:
            streams = Streams(weight_bytes, weight_port, 0, weight_port)
            cycles, _ = planned_cycles(
                stripes, blocks, sites, streams, options.kernel_command_bytes, system, options
            )
            for depth in options.sampled_depths if layer.has_weights else options.sampled_depths[-1:]:
                winners.update(np.where(blocks.depth <= depth, cycles, np.inf).argmin(axis=1).tolist())
    return tuple(Shape(*(int(axis[index]) for axis in blocks)) for index in sorted(winners))


def _sampled_sites(layer: Workload, system: System) -> set[tuple[Site, Site, Site]]:
    pixel, output_pixel = layer.input_depth * layer.input_size, layer.depth * layer.output_size
    constant = Site(system.port_of(CONSTANTS), False, pixel)
    ports = {system.port_of(system.fast_region), system.port_of(ARENA)}
    sites = set()
    for port, bricked, output_bricked in product(ports, (True, False), (True, False)):
        source, output = Site(port, bricked, pixel), Site(port, output_bricked, output_pixel)
        sites.add((source, source, output))
        if not layer.has_weights:
            sites |= {(source, constant, output), (constant, source, output)}
    return sites


def planned_cycles(
    work: Workload,
    blocks: Block,
    sites: tuple[Site, Site, Site],
    streams: Streams,
    command_bytes: Numbers,
    system: System,
    options: SearchOptions,
) -> tuple[Numbers, Numbers]:
    """What a kernel is likely to add to a stream, and for how much of that it holds the constants' port."""
    family = family_of(system.accelerator)
    blocks = family.clipped(blocks, work.height, work)
    cost = family.cost(work, blocks, sites, streams, system)
    tiles = ceil_divide(work.height, blocks.height) * ceil_divide(work.width, blocks.width)
    hidden = np.minimum(tiles - 1, system.accelerator.max_blockdep) * cost.period
    gap = np.maximum(cost.head + cost.tail - hidden, (cost.head + cost.tail) * options.exposed_share)
    port = cost.port1 if system.port_of(CONSTANTS) else cost.port0
    port = port + command_bytes / system.bus_of(CONSTANTS).bandwidth
    overhead = options.start_cycles + options.block_cycles * cost.body / cost.period
    cycles = np.maximum(cost.body + gap + overhead, port)
    return cycles + contention(cycles, port, options) * system.buffers_weights, port


def contention(cycles: Numbers, port_cycles: Numbers, options: SearchOptions) -> Numbers:
    """What a kernel that could hide its use of the constants' port loses by sharing that with prefetches."""
    return options.contention * np.minimum(port_cycles, cycles - port_cycles)
