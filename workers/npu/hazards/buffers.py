"""Whether a kernel's block is legal, and whether the SHRAM that its registers set aside can hold it."""

from collections.abc import Iterator

from workers.npu.accelerators import BANK_SIZE, Accelerator, Shape
from workers.npu.commands import BRICK, Kernel, Kind, Storage, Upscale
from workers.npu.rounding import round_up

_RESERVED_BANKS = 2
_SUB_KERNEL = 8
_BUFFERS = 2  # one is filled while the other is used


def buffer_faults(kernel: Kernel, accelerator: Accelerator) -> Iterator[str]:
    if accelerator.family == "u85":
        # It divides its own buffers, so no register can make them overlap.
        if kernel.kind in (Kind.CONV, Kind.DEPTHWISE) and kernel.micro_block not in accelerator.micro_blocks:
            yield f"has a micro-block that {accelerator.name} lacks"
        return
    block, micro_block = kernel.block, kernel.micro_block
    if any(size % unit for size, unit in zip(block, micro_block, strict=True)):
        yield f"has a block of {_text(block)}, which is no multiple of the micro-block {_text(micro_block)}"
    if block.depth < kernel.shape.depth and block.depth % BRICK:
        yield f"splits its channels in blocks of {block.depth}, which is no multiple of {BRICK}"
    for name, needed, given in _shram_needs(kernel, accelerator):
        if needed > given:
            yield f"overflows SHRAM: {name} take {needed} banks, and have {max(given, 0)}"


def sums_channels(kernel: Kernel) -> bool:
    return kernel.kind is Kind.CONV or kernel.mode == "REDUCE_SUM"


def input_block_depth(kernel: Kernel) -> int:
    """The channels that U55 and U65 load at a time."""
    if not sums_channels(kernel):
        return kernel.block.depth
    if kernel.ifm.element_size == 2:
        return int(round_up(min(kernel.ifm.shape.depth, 16), 4))
    return int(round_up(min(kernel.ifm.shape.depth, 16 if kernel.weight_format.part_kernel else 32), 8))


def _shram_needs(kernel: Kernel, accelerator: Accelerator) -> Iterator[tuple[str, int, int]]:
    """Each use of SHRAM, the banks that it needs, and the banks that it is given."""
    registers = kernel.registers
    uses_table_banks = accelerator.tables_share_banks and not kernel.table
    top = accelerator.banks if uses_table_banks else accelerator.table_address // BANK_SIZE
    input_end, inputs = min(registers["IFM_IB_END"], top), _input_banks(kernel, accelerator)
    if kernel.kind is not Kind.ELEMENTWISE:
        start = registers["AB_START"]
        yield "the input blocks", inputs, min(input_end, start) - _RESERVED_BANKS
        yield "the accumulators", _accumulator_banks(kernel, accelerator), top - max(start, input_end)
    elif kernel.ifm2 and kernel.ifm2.storage is Storage.MEMORY:
        yield "the first input's blocks", inputs, registers["IFM2_IB_START"] - _RESERVED_BANKS
        yield "the second input's blocks", inputs, input_end - registers["IFM2_IB_START"]
    else:
        yield "the input blocks", inputs, input_end - _RESERVED_BANKS


def _input_banks(kernel: Kernel, accelerator: Accelerator) -> int:
    window, block, micro_block = kernel.window, kernel.block, kernel.micro_block

    def side(outputs: int, stride: int, taps: int, unit: int) -> int:
        size = (outputs - 1) * stride + min(taps, _SUB_KERNEL) + (window.upscale is Upscale.NEAREST)
        return int(round_up((size + 1) // 2 if window.upscale else size, unit))

    height = side(block.height, window.stride_y, window.height, micro_block.height)
    width = side(block.width, window.stride_x, window.width, micro_block.width)
    size = kernel.ifm.element_size
    granule = accelerator.ifm_granule * (2 if size == 4 else 1)
    return _banks(height * width * round_up(input_block_depth(kernel) * size, 8), granule)


def _accumulator_banks(kernel: Kernel, accelerator: Accelerator) -> int:
    height, width, depth = kernel.block
    if kernel.shape.height == kernel.window.height == 1 and kernel.micro_block.height == 2:
        height = 1
    bits = kernel.arithmetic.accumulator_bits
    granule = {32: accelerator.accumulator_granule_32, 40: accelerator.accumulator_granule_40}.get(
        bits, _BUFFERS
    )
    return _banks(height * width * round_up(depth, 8) * bits // 8, granule)


def _banks(size: int, granule: int) -> int:
    return int(round_up(round_up(size, BANK_SIZE) // BANK_SIZE * _BUFFERS, granule))


def _text(shape: Shape) -> str:
    return "x".join(map(str, shape))
