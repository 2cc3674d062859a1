"""How a block config divides the SHRAM of a U55 or U65 core. All sizes are in banks."""

from typing import NamedTuple

import numpy as np

from workers.npu.accelerators import BANK_SIZE, TABLE_MEMORY_SIZE, Accelerator
from workers.npu.commands import Upscale
from workers.npu.rounding import Numbers, ceil_divide, round_up
from workers.npu.workload import SUB_KERNEL, Block, Workload

OUTPUT_BANKS = 2  # the first banks, which the output stage keeps


class ShramLayout(NamedTuple):
    input_end: Numbers
    second_input_start: Numbers
    accumulator_start: Numbers
    fits: Numbers


def shram_layout(work: Workload, block: Block, accelerator: Accelerator) -> ShramLayout:
    """The layout of SHRAM for one workload, and any number of blocks."""
    reserves_tables = work.has_table or not accelerator.tables_share_banks
    top = accelerator.banks - (TABLE_MEMORY_SIZE // BANK_SIZE if reserves_tables else 0)
    inputs = _input_banks(work, block, accelerator)
    input_end = OUTPUT_BANKS + inputs
    if not work.accumulator_size:
        return ShramLayout(top, input_end, top, input_end + inputs * work.second_input <= top)
    accumulator_start = top - _accumulator_banks(work, block, accelerator)
    return ShramLayout(input_end, input_end, accumulator_start, input_end <= accumulator_start)


def input_block(work: Workload, block: Block, accelerator: Accelerator) -> Block:
    """The input that is buffered for one output block and one sub-kernel."""

    def extent(outputs: Numbers, stride: Numbers, window: Numbers, unit: int) -> Numbers:
        size = (outputs - 1) * stride + np.minimum(window, SUB_KERNEL) + (work.upscale == Upscale.NEAREST)
        return round_up(ceil_divide(size, 1 + (work.upscale > 0)), unit)

    return Block(
        extent(block.height, work.stride_y, work.window_height, accelerator.micro_block.height),
        extent(block.width, work.stride_x, work.window_width, accelerator.micro_block.width),
        np.where(work.input_block_depth, work.input_block_depth, block.depth),
    )


def _input_banks(work: Workload, block: Block, accelerator: Accelerator) -> Numbers:
    height, width, depth = input_block(work, block, accelerator)
    granule = accelerator.ifm_granule * (2 if work.input_size == 4 else 1)
    return _double_buffered(height * width * round_up(depth * work.input_size, 8), granule)


def _accumulator_banks(work: Workload, block: Block, accelerator: Accelerator) -> Numbers:
    one_row = work.height == 1 and work.window_height == 1 and accelerator.micro_block.height == 2
    elements = (1 if one_row else block.height) * block.width * round_up(block.depth, 8)
    wide = work.accumulator_size > 4
    granule = accelerator.accumulator_granule_40 if wide else accelerator.accumulator_granule_32
    return _double_buffered(elements * work.accumulator_size, granule)


def _double_buffered(size: Numbers, granule: int) -> Numbers:
    return round_up(2 * ceil_divide(size, BANK_SIZE), granule)
