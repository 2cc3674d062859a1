"""A U85 kernel, or a chain of them, as the plain numbers that decide its time."""

from collections.abc import Sequence

import numpy as np

from workers.npu.accelerators import Accelerator
from workers.npu.commands import Kernel, Kind, Storage
from workers.npu.rounding import Numbers, ceil_divide, round_up
from workers.npu.weights.order import WeightLayout
from workers.npu.workload import SUB_KERNEL, Block, Workload

_LANES = 8  # input channels that a convolution sums in one cycle
_PART_KERNEL_TAPS = 5  # the weight streams pad a window to whole rounds of this many taps
_DEPTHWISE_TAPS = 10
_LEAST_POOLING_TAPS = 4
_DIVIDE_CYCLES = 33
# A standard decoder gives 8 weights a cycle, and up to 32 where most are zeros. The zeros are not counted:
# Arm's curve over their share comes to about 4 bytes of the stream a cycle.
_DENSE_WEIGHTS, _SPARSE_WEIGHTS, _DECODED_BYTES = 8, 32, 4
_FAST_WEIGHTS, _FAST_BYTES = 64, 32  # a cycle, from the one fast decoder

# Cycles that the output stage spends on an element, on 128 to 2048 MACs. They are Arm's figures.
_OUTPUT_CYCLES = {
    "8-bit": (1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32),
    "16-bit": (1 / 2, 1 / 4, 1 / 8, 1 / 8, 1 / 16),
    "32-bit": (1 / 2, 1 / 4, 1 / 4, 1 / 4, 1 / 8),
    "64-bit": (1, 1 / 2, 1 / 2, 1 / 2, 1 / 4),
    "wide operands": (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16),
    "wide throughout": (1, 1 / 2, 1 / 4, 1 / 4, 1 / 8),
    "half rate": (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16),
}
_MAC_COUNTS = (128, 256, 512, 1024, 2048)


def chain_workload(chain: Sequence[Kernel], accelerator: Accelerator) -> Workload:
    """The first kernel gives the geometry. All inputs from memory but the first count as the second."""
    head = chain[0]
    window = head.window
    first, *others = [each for kernel in chain for each in kernel.inputs] or [head.ifm]
    varies = [int(any(each.shape[axis] > 1 for each in others)) for axis in range(3)]
    whole = [each for each in others if [int(size > 1) for size in each.shape] == varies]
    uses_macs = head.kind not in (Kind.ELEMENTWISE, Kind.RESIZE)
    steps, step_cycles = _mac_steps(head, accelerator) if uses_macs else (0, 0)
    return Workload(
        *head.shape,
        input_depth=first.shape.depth,
        input_block_depth=input_block_depth(head, accelerator),
        window_height=window.height,
        window_width=window.width,
        stride_y=window.stride_y,
        stride_x=window.stride_x,
        padded_rows=window.pad_top + window.pad_bottom,
        padded_columns=window.pad_left + window.pad_right,
        upscale=int(window.upscale),
        input_size=first.element_size,
        output_size=chain[-1].ofm.element_size * (chain[-1].ofm.storage is not Storage.NONE),
        accumulator_size=uses_macs * (4 if head.arithmetic.accumulator_bits == 32 else 8),
        has_table=int(any(kernel.table for kernel in chain)),
        has_weights=int(bool(head.weights)),
        second_input=sum(each.element_size for each in whole or others) / first.element_size,
        second_rows=varies[0],
        second_columns=varies[1],
        second_channels=varies[2],
        mac_steps=steps,
        step_cycles=step_cycles,
        least_step_cycles=0,
        flattens=0,
        output_cycles=sum(_output_cycles(kernel, accelerator) for kernel in chain),
        unit_height=head.micro_block.height,
        unit_width=head.micro_block.width,
        unit_depth=head.micro_block.depth,
        decoded_weights=_decoded_weights(head, accelerator),
        fast_weights=int(head.weight_format.fast),
        input_share=_input_share(head),
        operand_weights=int(head.mode == "IFM2_WEIGHTS"),
    )


def input_block_depth(kernel: Kernel, accelerator: Accelerator) -> int:
    """The input channels that one job takes, where a kernel sums over them; otherwise 0."""
    if kernel.kind is not Kind.CONV and kernel.mode != "REDUCE_SUM":
        return 0
    return WeightLayout.of(kernel, accelerator).input_block


def decoding_cycles(work: Workload, weight_bytes: Numbers, accelerator: Accelerator) -> Numbers:
    """To decode a kernel's weights once."""
    count = work.decoded_weights * round_up(work.depth, work.unit_depth)
    standard = np.clip(weight_bytes / _DECODED_BYTES, count / _SPARSE_WEIGHTS, count / _DENSE_WEIGHTS)
    fast = np.maximum(count / _FAST_WEIGHTS, weight_bytes / _FAST_BYTES)
    return np.where(work.fast_weights, fast, standard / accelerator.cores)


def overflow(work: Workload, block: Block, accelerator: Accelerator) -> Numbers:
    """How many times too large a block is for the buffers, at the least; 1 for one that may fit.

    No such block runs. Its time is multiplied by this, so that it never looks like a gain.
    """
    height, width, depth = map(np.minimum, block, (work.height, work.width, work.depth))
    copies = 1 + work.has_weights * (work.input_block_depth > 0)  # a convolution is double-buffered
    sums = height * width * depth * work.accumulator_size / accelerator.block_ram.accumulators
    inputs = height * width * np.minimum(work.input_block_depth, work.input_depth) * (work.upscale == 0)
    inputs = inputs * work.input_size / accelerator.block_ram.input
    return np.maximum(copies * np.maximum(sums, inputs), 1)


def _sub_kernel_taps(kernel: Kernel) -> list[int]:
    rows, columns = kernel.window.taps
    height, width = SUB_KERNEL // kernel.window.dilation_y, SUB_KERNEL // kernel.window.dilation_x
    return [
        min(rows - y, height) * min(columns - x, width)
        for y in range(0, rows, height)
        for x in range(0, columns, width)
    ]


def _padded_taps(kernel: Kernel) -> int:
    if kernel.kind is Kind.DEPTHWISE:
        unit = _DEPTHWISE_TAPS
    elif kernel.weight_format.part_kernel:
        unit = _PART_KERNEL_TAPS * (2 if kernel.weight_format.sparse or kernel.ifm.element_size == 2 else 1)
    else:
        unit = 1
    return sum(round_up(taps, unit) for taps in _sub_kernel_taps(kernel))


def _decoded_weights(kernel: Kernel, accelerator: Accelerator) -> int:
    """For each output channel, with the zeros that pad the stream."""
    if not kernel.weights:
        return 0
    block = input_block_depth(kernel, accelerator)
    return int(_padded_taps(kernel) * (round_up(kernel.ifm.shape.depth, block) if block else 1))


def _mac_steps(kernel: Kernel, accelerator: Accelerator) -> tuple[int, float]:
    """A step is one tap of one input block. The MACs skip the taps that pad a stream, but no channels."""
    size, block = kernel.ifm.element_size, input_block_depth(kernel, accelerator)
    taps = _sub_kernel_taps(kernel)
    if kernel.kind is Kind.DEPTHWISE:
        return sum(taps), size
    if not block:
        return sum(max(each, _LEAST_POOLING_TAPS) for each in taps), size
    steps = sum(taps) * ceil_divide(kernel.ifm.shape.depth, block)
    return steps, size * block / _LANES / (2 if kernel.weight_format.sparse else 1)


def _input_share(kernel: Kernel) -> float:
    """Elements of the first input for each of the output, where a resize or a broadcast repeats them."""
    if kernel.kind not in (Kind.ELEMENTWISE, Kind.RESIZE):
        return 1
    if not kernel.inputs:
        return 0
    (rows, columns, channels), (height, width, depth) = kernel.inputs[0].shape, kernel.shape
    return rows * columns * channels / (height * width * depth)


def _output_cycles(kernel: Kernel, accelerator: Accelerator) -> float:
    if kernel.mode == "DIV":
        return _DIVIDE_CYCLES
    column = _MAC_COUNTS.index(accelerator.macs)
    cycles = _OUTPUT_CYCLES[_output_work(kernel)][column]
    order, reverse = kernel.arithmetic.transpose, kernel.arithmetic.reverse
    turns_rows = order.index(1) < order.index(0) or reverse == 1
    return max(cycles, _OUTPUT_CYCLES["half rate"][column]) if turns_rows else cycles


def _output_work(kernel: Kernel) -> str:
    source, result = kernel.ifm.element_size, kernel.ofm.element_size
    if kernel.kind is Kind.RESIZE:
        return "8-bit" if source == 1 else "half rate"
    if kernel.ofm.storage is Storage.CHAINED and 4 in (source, result):
        return "wide operands"
    if kernel.kind is Kind.ELEMENTWISE and kernel.ifm2 and source == 4 and result <= 4:
        return "wide throughout" if result == 4 else "wide operands"
    return f"{8 * result}-bit"
