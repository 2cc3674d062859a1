"""U85's own rules: the blocks that its buffers can hold, and what a chain of kernels must keep to.

No register divides those buffers, so a block that is too large shows nowhere else.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from workers.npu.accelerators import Accelerator, Shape
from workers.npu.commands import BRICK, Kernel, Kind, Storage
from workers.npu.hazards.buffers import channels_in_a_job, loaded_pixels, sums_channels, text_of
from workers.npu.rounding import round_up
from workers.npu.weights.scales import RECORD_SIZE

_LONGEST_CHAIN = 4
_MOST_CHAIN_INPUTS = 3  # from memory
_LARGEST_SIDE = 128  # of a block as it is stored; its depth register cannot overflow


def block_faults(kernel: Kernel, accelerator: Accelerator) -> Iterator[str]:
    """For the first kernel of a chain, whose block the others share."""
    block, micro_block = kernel.block, kernel.micro_block
    if micro_block not in accelerator.micro_blocks:
        yield f"has a micro-block that {accelerator.name} lacks"
        return
    if not _suits(kernel, accelerator):
        yield f"has the micro-block {text_of(micro_block)}, which does not serve its kind and precision"
    if kernel.kind is not Kind.RESIZE and (
        block.height % micro_block.height or block.width % micro_block.width
    ):
        yield f"has a block of {text_of(block)}, no multiple of the micro-block {text_of(micro_block)}"
    unit = max(BRICK, micro_block.depth) if kernel.kind is Kind.CONV else BRICK
    if block.depth < kernel.shape.depth and block.depth % unit:
        yield f"splits its channels in blocks of {block.depth}, which is no multiple of {unit}"
    if not _can_be_stored(kernel):
        yield f"has a block of {text_of(block)}, which its transposed or reversed output cannot take"
    channels = round_up(kernel.shape.depth, max(BRICK, micro_block.depth))
    if kernel.scales and kernel.scales[0].length < channels * RECORD_SIZE:
        yield f"has a scale stream that is not padded to {channels} channels"
    for name, needed, given in _needs(kernel, accelerator):
        if needed > given:
            yield f"has a block of {text_of(block)}, which needs {needed:,} bytes of the {name}'s {given:,}"


def _suits(kernel: Kernel, accelerator: Accelerator) -> bool:
    """Small parts sum channels in micro-blocks of depth 8. Large ones do all but convolve in those of 16."""
    if kernel.kind is Kind.ELEMENTWISE or (kernel.mode == "NONE" and kernel.ofm.storage is Storage.NONE):
        return True
    is_16_deep, size = kernel.micro_block.depth == 16, kernel.ifm.element_size
    if accelerator.macs >= 1024:
        return not is_16_deep if kernel.mode == "IFM2_WEIGHTS" else is_16_deep or kernel.kind is Kind.CONV
    if accelerator.macs == 512 or kernel.kind is Kind.RESIZE:
        return True
    if not sums_channels(kernel):
        return is_16_deep == (size == 1)
    pointwise = kernel.weights and kernel.window.taps == (1, 1) and not kernel.weight_format.part_kernel
    return not is_16_deep or bool(pointwise and size == 2)


def _can_be_stored(kernel: Kernel) -> bool:
    if not kernel.reorders_output:
        return True
    height, width, depth = (kernel.block[axis] for axis in kernel.arithmetic.transpose)
    splits_bricks = kernel.ofm.bricked and depth % BRICK and depth < kernel.ofm.shape.depth
    too_deep = kernel.arithmetic.reverse == 2 and min(depth, kernel.shape.depth) > max(
        BRICK, kernel.micro_block.depth
    )
    return max(height, width) <= _LARGEST_SIDE and not splits_bricks and not too_deep


def _needs(kernel: Kernel, accelerator: Accelerator) -> Iterator[tuple[str, int, int]]:
    """Each buffer that the kernel uses, the bytes that it needs there, and the buffer's size."""
    ram, (height, width, depth), size = accelerator.block_ram, kernel.block, kernel.ifm.element_size
    if kernel.arithmetic.resize:
        across = kernel.arithmetic.resize[1]
        columns = (width - 1) * across.step // across.unit + 2
        yield "chaining buffer", height * columns * round_up(depth, BRICK) * size, ram.chain_slot
    elif kernel.kind is Kind.ELEMENTWISE:
        # It works a row at a time. Vela rounds the width up, and has no limit where the depth is broadcast.
        if not any(each.broadcast[2] for each in (kernel.ifm, kernel.ifm2) if each):
            unit = BRICK if kernel.reorders_output else kernel.micro_block.width
            yield "output buffer", (width - unit + 1) * depth * size, ram.output
    else:
        copies = _copies(kernel, accelerator)
        yield "input buffer", copies * _input_bytes(kernel, accelerator), ram.input
        yield "accumulator buffer", copies * _accumulator_bytes(kernel), ram.accumulators


def _copies(kernel: Kernel, accelerator: Accelerator) -> int:
    """A convolution fills one block while it uses another, unless even its least block is too large."""
    if kernel.kind is not Kind.CONV:
        return 1
    sides = list(kernel.micro_block[:2])
    if kernel.ofm.bricked and (inner := kernel.arithmetic.transpose[2]) < 2:
        sides[inner] = BRICK
    least, ram = (
        replace(kernel, block=Shape(sides[0], sides[1], kernel.micro_block.depth)),
        accelerator.block_ram,
    )
    fits = (
        2 * _input_bytes(least, accelerator) <= ram.input
        and 2 * _accumulator_bytes(least) <= ram.accumulators
    )
    return 2 if fits else 1


def _input_bytes(kernel: Kernel, accelerator: Accelerator) -> int:
    if kernel.ifm.storage is Storage.NONE:
        return 0
    (rows, columns), size, stored = loaded_pixels(kernel), kernel.ifm.element_size, kernel.ifm.shape
    channels = channels_in_a_job(kernel, accelerator)
    word = next((each for each in (16, 32) if channels * size <= each), 64)
    unit_rows, unit_columns = accelerator.input_units(kernel.micro_block[:2])[(16, 32, 64).index(word)]
    if kernel.kind is not Kind.CONV:
        rows, columns = min(rows, stored.height), min(columns, stored.width)
    pixel = round_up(min(channels, stored.depth) * size, word)
    return int(round_up(rows, unit_rows) * round_up(columns, unit_columns) * pixel)


def _accumulator_bytes(kernel: Kernel) -> int:
    height, width, depth = kernel.block
    return int(
        height * width * round_up(depth, BRICK) * round_up(kernel.arithmetic.accumulator_bits, 32) // 8
    )


class Chains:
    """Follows the kernels of a stream, chain by chain."""

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        self._chain: list[Kernel] = []
        self._forgotten_at = -1  # the last word at which the hardware may have lost its operand registers

    def kernel_faults(self, kernel: Kernel) -> list[str]:
        continues = bool(self._chain) and self._chain[-1].ofm.storage is Storage.CHAINED
        if self._chain and (len(self._chain) > 1 or continues or kernel.ofm.storage is Storage.CHAINED):
            self._forgotten_at = self._chain[-1].offset
        self._chain = [*self._chain, kernel] if continues else [kernel]
        faults = list(self._member_faults(kernel) if continues else block_faults(kernel, self._accelerator))
        if kernel.operands_sent < self._forgotten_at:
            faults.append("relies on operand registers that were not sent again after the edge of a chain")
        return faults

    def _member_faults(self, kernel: Kernel) -> Iterator[str]:
        head = self._chain[0]
        if kernel.kind is not Kind.ELEMENTWISE or head.kind is Kind.RESIZE:
            yield "is in a chain that its kind, or that of the chain's first kernel, does not allow"
        if (kernel.block, kernel.micro_block) != (head.block, head.micro_block):
            yield "has another block than the first kernel of its chain"
        if len(self._chain) > _LONGEST_CHAIN:
            yield f"makes a chain of more than {_LONGEST_CHAIN} kernels"
        if sum(len(each.inputs) for each in self._chain) > _MOST_CHAIN_INPUTS:
            yield f"gives its chain more than {_MOST_CHAIN_INPUTS} inputs from memory"
