"""A kernel as the plain numbers that decide its buffers and its time.

Any field may hold an array instead, so one formula serves one kernel, a whole stream, or every block config.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from workers.npu.accelerators import Accelerator
from workers.npu.commands import Kernel, Kind
from workers.npu.rounding import Numbers, ceil_divide, round_up

Record = TypeVar("Record", bound=tuple[Any, ...])

SUB_KERNEL = 8  # larger windows are worked through in pieces of this size
SPLIT_DEPTH = 16  # a block that splits the output's channels is a multiple of this deep
_STEP_CYCLES = 4  # for each micro-block of area

# Cycles that the output stage spends on an element, on 32, 64, 128, 256 and 512 MACs. They are Arm's figures.
_OUTPUT_CYCLES = {
    "unary 32-bit": (2.0, 1.0, 0.75, 0.625, 0.3125),
    "binary 32-bit": (3.0, 1.5, 1.25, 1.125, 0.5625),
    "widening product": (3.0, 1.5, 0.75, 0.5, 0.25),
    "product": (3.0, 1.5, 0.75, 0.375, 0.1875),
    "sum": (6.0, 3.0, 1.5, 0.75, 0.375),
    "maximum": (1.0, 0.5, 0.25, 0.125, 0.0625),
    "other": (2.0, 1.0, 0.5, 0.25, 0.125),
    "function": (1.0, 1.0, 1.0, 1.0, 0.5),
}
_MAC_COUNTS = (32, 64, 128, 256, 512)


class Block(NamedTuple):
    height: Numbers
    width: Numbers
    depth: Numbers


class Workload(NamedTuple):
    height: Numbers  # of the output
    width: Numbers
    depth: Numbers
    input_depth: Numbers
    input_block_depth: Numbers  # 0 where it follows the output block's
    window_height: Numbers  # with the dilation
    window_width: Numbers
    stride_y: Numbers
    stride_x: Numbers
    padded_rows: Numbers
    padded_columns: Numbers
    upscale: Numbers
    input_size: Numbers  # bytes in an element
    output_size: Numbers
    accumulator_size: Numbers  # 0 for elementwise kernels
    has_table: Numbers
    has_weights: Numbers
    second_input: Numbers  # whether one is read from memory; then, along which axes it varies
    second_rows: Numbers
    second_columns: Numbers
    second_channels: Numbers
    mac_steps: Numbers  # for each micro-block of depth
    step_cycles: Numbers  # for each micro-block of area
    least_step_cycles: Numbers  # the time to load a step's weights
    flattens: Numbers  # whether one-row outputs use a 1x4 micro-block instead of 2x2
    output_cycles: Numbers  # for each element
    # The rest is U85's.
    unit_height: Numbers = 0  # of the micro-block, where the kernel chooses it
    unit_width: Numbers = 0
    unit_depth: Numbers = 0
    decoded_weights: Numbers = 0  # for each output channel, with the padding
    fast_weights: Numbers = 0
    input_share: Numbers = 1  # of the output's size, where a resize or a broadcast repeats the first input
    operand_weights: Numbers = 0  # whether the second input holds the weights
    unit_turns: Numbers = 0  # whether micro-blocks of 2x2 and of 1x4 both serve
    rigid: Numbers = 0  # whether the block may not even be shortened
    kept_height: Numbers = 0  # of Vela's block, where no other is used
    kept_width: Numbers = 0
    kept_depth: Numbers = 0


def workload_of(kernel: Kernel, accelerator: Accelerator) -> Workload:
    window, ifm = kernel.window, kernel.ifm
    second = kernel.inputs[1].shape if len(kernel.inputs) > 1 else None
    varies = [int(size > 1) for size in second or (1, 1, 1)]
    steps, step_cycles, least = _mac_steps(kernel, accelerator)
    flattens = kernel.kind is Kind.CONV and window.height == 1 and kernel.shape.width % 2 == 0
    return Workload(
        *kernel.shape,
        ifm.shape.depth,
        input_block_depth(kernel),
        window.height,
        window.width,
        window.stride_y,
        window.stride_x,
        window.pad_top + window.pad_bottom,
        window.pad_left + window.pad_right,
        int(window.upscale),
        ifm.element_size,
        kernel.ofm.element_size,
        0 if kernel.kind is Kind.ELEMENTWISE else kernel.arithmetic.accumulator_bits // 8,
        int(kernel.table is not None),
        int(bool(kernel.weights)),
        int(second is not None),
        varies[0],
        varies[1],
        varies[2],
        steps,
        step_cycles,
        least,
        int(flattens and accelerator.micro_block.height == 2),
        _output_cycles(kernel, accelerator),
    )


def stacked(records: Sequence[Record]) -> Record:
    """One record whose fields are arrays over `records`."""
    return type(records[0])(*np.array(records, float).T)


def input_block_depth(kernel: Kernel) -> int:
    """The input channels that one job takes, where a kernel sums over them; otherwise 0."""
    if kernel.kind is not Kind.CONV and kernel.mode != "REDUCE_SUM":
        return 0
    depth = kernel.ifm.shape.depth
    if kernel.ifm.element_size == 2:
        return int(round_up(min(depth, 16), 4))
    return int(round_up(min(depth, 16 if kernel.weight_format.part_kernel else 32), 8))


def mac_count(kernel: Kernel) -> int:
    if kernel.kind is Kind.ELEMENTWISE:
        return 0
    rows, columns = kernel.window.taps
    height, width, depth = kernel.shape
    summed_channels = kernel.ifm.shape.depth if input_block_depth(kernel) else 1
    return rows * columns * summed_channels * height * width * depth


def _mac_steps(kernel: Kernel, accelerator: Accelerator) -> tuple[int, int, int]:
    if kernel.kind is Kind.ELEMENTWISE:
        return 0, 0, 0
    rows, columns = kernel.window.taps
    pieces = [
        min(rows - y, SUB_KERNEL) * min(columns - x, SUB_KERNEL)
        for y in range(0, rows, SUB_KERNEL)
        for x in range(0, columns, SUB_KERNEL)
    ]
    size, depth = kernel.ifm.element_size, kernel.ifm.shape.depth
    load = _STEP_CYCLES * accelerator.micro_block.depth
    if kernel.kind is Kind.DEPTHWISE:
        return sum(ceil_divide(taps, 4) for taps in pieces), _STEP_CYCLES * size, load
    if not input_block_depth(kernel):
        return sum(max(taps, 4) for taps in pieces), 1 if accelerator.macs == 32 else size, 0
    if kernel.weight_format.part_kernel:
        steps = sum(ceil_divide(taps, 4 // size) for taps in pieces) * ceil_divide(depth, 8)
    else:
        steps = sum(pieces) * ceil_divide(depth, input_block_depth(kernel))
    return steps, _STEP_CYCLES, load


def _output_cycles(kernel: Kernel, accelerator: Accelerator) -> float:
    column = _MAC_COUNTS.index(accelerator.macs)
    cycles = _OUTPUT_CYCLES[_output_work(kernel)][column]
    return (
        max(cycles, _OUTPUT_CYCLES["function"][column]) if kernel.arithmetic.activation.function else cycles
    )


def _output_work(kernel: Kernel) -> str:
    if kernel.kind is not Kind.ELEMENTWISE:
        if kernel.arithmetic.accumulator_bits > 32:
            return "product"
        return "maximum" if kernel.mode == "MAX" else "other"
    if kernel.ifm.element_size == 4:
        return "binary 32-bit" if kernel.ifm2 else "unary 32-bit"
    if kernel.mode == "MUL":
        return "widening product" if kernel.ofm.element_size == 4 else "product"
    return "sum" if kernel.mode in ("ADD", "SUB") else "other"
