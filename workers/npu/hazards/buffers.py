"""Whether a U55 or U65 kernel's block is legal, and fits the SHRAM that its registers set aside."""

from collections.abc import Iterator

from msgspec.structs import replace

from workers.npu.accelerators import BANK_SIZE, Accelerator, Shape
from workers.npu.commands import BRICK, Kernel, Kind, Storage, Upscale
from workers.npu.rounding import round_up
from workers.npu.weights.order import WeightLayout

_RESERVED_BANKS = 2
_SUB_KERNEL = 8
_BUFFERS = 2  # one is filled while the other is used


def buffer_faults(kernel: Kernel, accelerator: Accelerator) -> Iterator[str]:
    block, micro_block = kernel.block, kernel.micro_block
    if any(size % unit for size, unit in zip(block, micro_block, strict=True)):
        yield f"has a block of {text_of(block)}, no multiple of the micro-block {text_of(micro_block)}"
    if block.depth < kernel.shape.depth and block.depth % BRICK:
        yield f"splits its channels in blocks of {block.depth}, which is no multiple of {BRICK}"
    for name, needed, given in _shram_needs(kernel, accelerator):
        if needed > given:
            yield f"overflows SHRAM: {name} take {needed} banks, and have {max(given, 0)}"


def buffer_settings(kernel: Kernel) -> tuple[object, ...]:
    """All that `buffer_faults` depends on, so that a stream's many like kernels are judged once."""
    ifm, blocks = kernel.ifm, (kernel.shape, kernel.block, kernel.micro_block, kernel.shram)
    inputs = ifm.element_size, ifm.shape.depth, len(kernel.inputs), kernel.window, kernel.weight_format
    return kernel.kind, kernel.mode, blocks, inputs, kernel.arithmetic.accumulator_bits, bool(kernel.table)


def sums_channels(kernel: Kernel) -> bool:
    return kernel.kind is Kind.CONV or kernel.mode == "REDUCE_SUM"


def channels_in_a_job(kernel: Kernel, accelerator: Accelerator) -> int:
    """The input channels that are loaded at a time. Where they are summed, the weights' order shows it."""
    if not sums_channels(kernel):
        return kernel.block.depth
    return 32 if kernel.ifm.element_size == 4 else WeightLayout.of(kernel, accelerator).input_block


def _shram_needs(kernel: Kernel, accelerator: Accelerator) -> Iterator[tuple[str, int, int]]:
    """Each use of SHRAM, the banks that it needs, and the banks that it is given."""
    assert kernel.shram
    split = kernel.shram
    uses_table_banks = accelerator.tables_share_banks and not kernel.table
    top = accelerator.banks if uses_table_banks else accelerator.table_address // BANK_SIZE
    input_end, inputs = min(split.input_end, top), _input_banks(kernel, accelerator)
    if kernel.kind is not Kind.ELEMENTWISE:
        start = split.accumulator_start
        yield "the input blocks", inputs, min(input_end, start) - _RESERVED_BANKS
        yield "the accumulators", _accumulator_banks(kernel, accelerator), top - max(start, input_end)
    elif kernel.ifm2 and kernel.ifm2.storage is Storage.MEMORY:
        yield "the first input's blocks", inputs, split.second_input_start - _RESERVED_BANKS
        yield "the second input's blocks", inputs, input_end - split.second_input_start
    else:
        yield "the input blocks", inputs, input_end - _RESERVED_BANKS


def _input_banks(kernel: Kernel, accelerator: Accelerator) -> int:
    (rows, columns), size = loaded_pixels(kernel), kernel.ifm.element_size
    channels = channels_in_a_job(kernel, accelerator)
    if sums_channels(kernel):
        channels = min(channels, kernel.ifm.shape.depth)
    pixels = round_up(rows, kernel.micro_block.height) * round_up(columns, kernel.micro_block.width)
    word = 32 if size == 4 and sums_channels(kernel) else 8  # bytes that a pixel's channels are padded to
    return _banks(pixels * round_up(channels * size, word), accelerator.ifm_granule * (2 if size == 4 else 1))


def loaded_pixels(kernel: Kernel) -> tuple[int, int]:
    """The stored rows and columns that one block reads for one sub-kernel, where it lies worst."""
    window = kernel.window
    piece = replace(window, height=min(window.height, _SUB_KERNEL), width=min(window.width, _SUB_KERNEL))
    rows, columns = piece.reach(kernel.block.height, kernel.block.width)
    if window.upscale is Upscale.NEAREST:  # the block may start on the second copy of a pixel
        return 1 + rows // 2, 1 + columns // 2
    if window.upscale is Upscale.ZEROS:  # only the even positions are stored
        return len(range(0, rows, 2)), len(range(0, columns, 2))
    return rows, columns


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


def text_of(shape: Shape) -> str:
    return "x".join(map(str, shape))
