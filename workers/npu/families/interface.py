"""The Family interface, with the parts that all families share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from workers.npu.accelerators import Accelerator, Shape
from workers.npu.commands import Dma, FeatureMap, Kernel
from workers.npu.cost.kernels import Cost, Site, Streams, estimate
from workers.npu.cost.system import System
from workers.npu.emit.blockdep import Backing, follows, lead
from workers.npu.emit.ranges import runs_in_address_order
from workers.npu.rounding import Numbers, ceil_divide, round_up
from workers.npu.workload import SPLIT_DEPTH, Block, Workload

_LOW_STRIPE = 4  # rows; every height up to this is offered, since stripes are often no taller


class Family(ABC):
    """How one accelerator runs kernels: the blocks that it takes, their cost, and the command words."""

    largest_block: Shape

    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator = accelerator

    @abstractmethod
    def emit(self, commands: Sequence[Kernel | Dma]) -> bytes:
        """The stream that runs these commands, with the waits that they need."""

    @abstractmethod
    def workload(self, chain: Sequence[Kernel]) -> Workload:
        """A kernel, with any that are chained to it, as the numbers that decide its blocks and its cost."""

    @abstractmethod
    def valid_blocks(self, layer: Workload) -> Block:
        """The blocks that fit, less those that cut the layer into as many pieces as a smaller one does."""

    @abstractmethod
    def clipped(self, block: Block, rows: Numbers, layer: Workload) -> Block:
        """The block, no taller than a stripe of so many rows needs."""

    def blockdep(self, previous: Kernel, kernel: Kernel, backings: Sequence[Backing]) -> int:
        """How far a kernel may run ahead of the one before. `backings` has one for each of its inputs."""
        if previous.reorders_output or not runs_in_address_order(previous.ofm):
            return 0
        most = lowest = self.accelerator.max_blockdep
        for source, backing in zip(kernel.inputs, backings, strict=True):
            if follows(previous, source, backing):
                depths = self._job_depths(kernel, source, backing.size < max(each.size for each in backings))
                leads = (lead(previous, kernel, source, depth, most) for depth in depths)
                lowest = min(lowest, min(leads, default=0))
        return lowest

    def cost(
        self, work: Workload, block: Block, sites: tuple[Site, Site, Site], streams: Streams, system: System
    ) -> Cost:
        """A kernel's estimated cycles, when it has the ports to itself."""
        return estimate(work, block, sites, streams, system)

    def with_block(self, kernel: Kernel, block: Shape) -> Kernel:
        return replace(kernel, block=block)

    def chained(self, chain: Sequence[Kernel], kernel: Kernel, slot: int) -> list[Kernel] | None:
        """The chain with its output passed straight to `kernel.inputs[slot]`, or None if that cannot be."""
        return None

    @abstractmethod
    def _job_depths(self, kernel: Kernel, source: FeatureMap, is_smaller: bool) -> set[int]:
        """How many channels of an input one job may read; none where Arm's compiler gives BLOCKDEP 0.

        `is_smaller` says whether the kernel has another input in a larger buffer.
        """

    def _distinct_blocks(self, layer: Workload, unit: Shape) -> Block:
        """The multiples of `unit` that are worth pricing, whether they fit or not."""
        largest = self.largest_block
        low = np.arange(unit.height, min(layer.height, _LOW_STRIPE) + 1, unit.height)
        heights = np.union1d(low, _even_cuts(layer.height, unit.height, largest.height))
        widths = _even_cuts(layer.width, unit.width, largest.width)
        step = max(SPLIT_DEPTH, unit.depth)
        depths = np.append(np.arange(step, layer.depth, step), round_up(layer.depth, unit.depth))
        grid = np.meshgrid(heights, widths, depths[depths <= largest.depth], indexing="ij")
        return Block(*(axis.ravel() for axis in grid))


def _even_cuts(size: int, step: int, largest: int) -> Numbers:
    """For each number of pieces, the least extent that covers `size`; and the powers of two."""
    extents = round_up(ceil_divide(size, np.arange(1, size + 1)), step)
    regular = 2 ** np.arange(1, 7)
    extents = np.union1d(extents, regular[(regular % step == 0) & (regular < size)])
    return extents[extents <= largest]
