"""Ethos-U55 and U65, which differ only in their numbers. Their kernels divide one SHRAM by registers."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from workers.npu.accelerators import Accelerator, Shape
from workers.npu.commands import Dma, FeatureMap, Kernel, ShramSplit
from workers.npu.emit.blockdep import Backing
from workers.npu.emit.common import CACHED
from workers.npu.emit.stream import StreamWriter
from workers.npu.emit.u55 import dma_values, kernel_values
from workers.npu.emit.waits import waits_before_each
from workers.npu.families.interface import Family
from workers.npu.registers import U55_REGISTERS
from workers.npu.rounding import Numbers, round_up
from workers.npu.shram import shram_layout
from workers.npu.workload import Block, Workload, input_block_depth, workload_of


class U55Family(Family):
    largest_block = Shape(32, 64, 128)

    def emit(self, commands: Sequence[Kernel | Dma]) -> bytes:
        accelerator, writer, shram = self.accelerator, StreamWriter(U55_REGISTERS), _Shram(self.accelerator)
        if accelerator.family == "u65":
            writer.set({"PARALLEL_MODE": accelerator.cores - 1})
        for command, waits in zip(commands, waits_before_each(commands, accelerator), strict=True):
            if isinstance(command, Kernel):
                writer.set(kernel_values(command, shram.split(command), accelerator))
                writer.start(command.kind, waits, command.mode)
            else:
                writer.set(dma_values(command))
                writer.start("OP_DMA_START", waits)
        return writer.finish()

    def workload(self, chain: Sequence[Kernel]) -> Workload:
        (kernel,) = chain
        return workload_of(kernel, self.accelerator)

    def valid_blocks(self, layer: Workload) -> Block:
        blocks = self._distinct_blocks(layer, self.accelerator.micro_block)
        fits = shram_layout(layer, blocks, self.accelerator).fits
        return Block(*(axis[fits] for axis in blocks))

    def clipped(self, block: Block, rows: Numbers, layer: Workload) -> Block:
        return block._replace(
            height=np.minimum(block.height, round_up(rows, self.accelerator.micro_block.height))
        )

    def blockdep(self, previous: Kernel, kernel: Kernel, backings: Sequence[Backing]) -> int:
        loses_table = self.accelerator.tables_share_banks and previous.table and not kernel.table
        return 0 if loses_table else super().blockdep(previous, kernel, backings)

    def _job_depths(self, kernel: Kernel, source: FeatureMap, is_smaller: bool) -> set[int]:
        # Arm's compiler takes the smaller of two buffers to be broadcast.
        if is_smaller or (kernel.ifm2 is not None and source.shape != kernel.shape):
            return set()
        return {input_block_depth(kernel) or kernel.block.depth}


class _Shram:
    """A layer's last stripe may have one row, which needs fewer accumulators. Like Vela, keep the others'."""

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        self._of_taller: dict[object, ShramSplit] = {}

    def split(self, kernel: Kernel) -> ShramSplit:
        work = workload_of(kernel, self._accelerator)
        own = _split(work, kernel.block, self._accelerator)
        layer = kernel.weights, kernel.block, work._replace(height=0)
        if work.height > 1:
            self._of_taller[layer] = own
        return self._of_taller.get(layer, own)


@lru_cache(CACHED)
def _split(work: Workload, block: Shape, accelerator: Accelerator) -> ShramSplit:
    *banks, fits = shram_layout(work, Block(*block), accelerator)
    if not fits:
        raise ValueError(f"a block of {block} does not fit in SHRAM")
    return ShramSplit(*map(int, banks))
