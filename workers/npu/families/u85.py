"""Ethos-U85. It divides its own buffers, chooses among micro-blocks, and may chain kernels."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from workers.npu.accelerators import Shape
from workers.npu.commands import Dma, FeatureMap, Kernel, Kind, Storage, Upscale, chains
from workers.npu.cost.kernels import Cost, Site, Streams
from workers.npu.cost.system import System
from workers.npu.cost.u85 import chain_workload, input_block_depth
from workers.npu.emit.blockdep import Backing, follows
from workers.npu.emit.ranges import bounds, overlap
from workers.npu.emit.stream import StreamWriter
from workers.npu.emit.u85 import dma_values, kernel_values
from workers.npu.emit.waits import waits_before_each
from workers.npu.families.interface import Family
from workers.npu.registers import CHAIN_REGISTERS, U85_REGISTERS
from workers.npu.rounding import Numbers, ceil_divide, round_up
from workers.npu.workload import SPLIT_DEPTH, SUB_KERNEL, Block, Workload

_SQUARE, _ROW = (2, 2), (1, 4)  # micro-blocks that, at equal depth, take the same weights
_LONGEST_CHAIN, _MOST_CHAIN_INPUTS = 4, 3
_INPUT_WORD = 16  # bytes; a pixel takes one word of the input buffer, two, or a multiple of four


class U85Family(Family):
    largest_block = Shape(128, 128, 1024)

    def emit(self, commands: Sequence[Kernel | Dma]) -> bytes:
        writer, pending_chains = StreamWriter(U85_REGISTERS), chains(commands)
        chain: list[Kernel] = []
        started = 0  # of the chain's kernels
        for command, waits in zip(commands, waits_before_each(commands, self.accelerator), strict=True):
            if isinstance(command, Dma):
                if started < len(chain):
                    raise ValueError("a DMA lies inside a chain")
                writer.set(dma_values(command))
                writer.start("OP_DMA_START", waits)
                continue
            was_chained = len(chain) > 1
            if started == len(chain):
                chain, started = next(pending_chains), 0
                writer.set({"BLOCKDEP": min(each.blockdep for each in chain)})
            if was_chained or len(chain) > 1:
                writer.forget(CHAIN_REGISTERS)
            writer.set(kernel_values(command, chain[0], self.accelerator))
            writer.start(command.kind, waits, command.mode)
            started += 1
        return writer.finish()

    def workload(self, chain: Sequence[Kernel]) -> Workload:
        """Elementwise kernels keep Vela's block, which suits their broadcasts, or a shorter one."""
        head, work = chain[0], chain_workload(chain, self.accelerator)
        rigid = any(each.is_rigid or each.shape != head.shape for each in chain)
        if rigid or head.kind is Kind.ELEMENTWISE:
            height, width, depth = head.block
            return work._replace(rigid=int(rigid), kept_height=height, kept_width=width, kept_depth=depth)
        if self._turns(head):
            return work._replace(unit_turns=1, unit_height=_SQUARE[0], unit_width=_SQUARE[1])
        return work

    def valid_blocks(self, layer: Workload) -> Block:
        if layer.kept_depth:
            return Block(*np.array([[layer.kept_height], [layer.kept_width], [layer.kept_depth]]))
        convolves = layer.has_weights and layer.input_block_depth
        depth = (
            layer.unit_depth
            if convolves and layer.depth > SPLIT_DEPTH
            else max(layer.unit_depth, SPLIT_DEPTH)
        )
        units: list[tuple[int, int]] = (
            [_SQUARE, _ROW] if layer.unit_turns else [(layer.unit_height, layer.unit_width)]
        )
        found = []
        for unit in units:
            blocks = np.array(self._distinct_blocks(layer, Shape(*unit, depth)))
            if layer.unit_turns and unit == _ROW:
                blocks = blocks[:, blocks[0] % 2 == 1]
            found.append(blocks[:, self._fits(layer, Block(*blocks), unit, bool(convolves))])
        if not found[0].size:  # then Vela too gives up the second buffer
            return Block(*np.array([[units[0][0]], [units[0][1]], [max(layer.unit_depth, SPLIT_DEPTH)]]))
        return Block(*np.hstack(found))

    def clipped(self, block: Block, rows: Numbers, layer: Workload) -> Block:
        """An odd height stays odd, so that the block keeps its micro-block and still fits."""
        if layer.rigid:
            return block
        needed = round_up(rows, layer.unit_height)
        if layer.unit_turns:
            needed = np.where(block.height % 2, rows + 1 - rows % 2, needed)
        return block._replace(height=np.minimum(block.height, needed))

    def blockdep(self, previous: Kernel, kernel: Kernel, backings: Sequence[Backing]) -> int:
        """Vela often gives 0 where it sees one tensor in two shapes, or takes a constant for that tensor.

        A stream shows neither for certain, so this gives 0 wherever Vela might.
        """
        for source, backing in zip(kernel.inputs, backings, strict=True):
            if backing.beside_output or (
                follows(previous, source, backing) and _may_be_reshaped(previous, kernel, source)
            ):
                return 0
        return super().blockdep(previous, kernel, backings)

    def cost(
        self, work: Workload, block: Block, sites: tuple[Site, Site, Site], streams: Streams, system: System
    ) -> Cost:
        if work.unit_turns:
            height, width = (np.where(block.height % 2, *sides) for sides in zip(_ROW, _SQUARE, strict=True))
            work = work._replace(unit_height=height, unit_width=width)
        return super().cost(work, block, sites, streams, system)

    def with_block(self, kernel: Kernel, block: Shape) -> Kernel:
        """A block of odd height takes the micro-block of one row, which leaves no MACs idle."""
        if not self._turns(kernel) or block == kernel.block:
            return replace(kernel, block=block)
        unit = _ROW if block.height % 2 else _SQUARE
        return replace(kernel, block=block, micro_block=Shape(*unit, kernel.micro_block.depth))

    def chained(self, chain: Sequence[Kernel], kernel: Kernel, slot: int) -> list[Kernel] | None:
        """Up to three elementwise kernels may follow another, with three inputs from memory in all."""
        kernels = [*chain, kernel]
        if (
            kernel.kind is not Kind.ELEMENTWISE
            or len(kernels) > _LONGEST_CHAIN
            or sum(len(each.inputs) for each in kernels) - 1 > _MOST_CHAIN_INPUTS
            or any(each.is_rigid or each.shape != kernel.shape for each in kernels)
        ):
            return None
        inputs, buffer = kernel.inputs, len(chain) - 1
        inputs[slot] = replace(inputs[slot], storage=Storage.CHAINED, region=buffer)
        output = replace(chain[-1].ofm, storage=Storage.CHAINED, region=buffer)
        return [*chain[:-1], replace(chain[-1], ofm=output), kernel.with_inputs(inputs)]

    def _turns(self, kernel: Kernel) -> bool:
        return (
            kernel.micro_block[:2] in (_SQUARE, _ROW)
            and kernel.kind is not Kind.ELEMENTWISE
            and not kernel.is_rigid
        )

    def _job_depths(self, kernel: Kernel, source: FeatureMap, is_smaller: bool) -> set[int]:
        if kernel.kind is Kind.ELEMENTWISE:
            return set() if any(source.broadcast) or source.shape != kernel.shape else {kernel.block.depth}
        if kernel.kind is Kind.RESIZE or (
            source is not kernel.ifm and kernel.ifm.storage is not Storage.NONE
        ):
            return set()  # these are not read through the kernel's window
        if summed := input_block_depth(kernel, self.accelerator):
            return {summed}
        # Vela counts the channels that the input buffer has room for, except in a plain copy.
        size = kernel.ifm.element_size
        return {kernel.block.depth, int(_pixel_bytes(kernel.block.depth * size)[0]) // size}

    def _fits(self, layer: Workload, block: Block, unit: tuple[int, int], convolves: bool) -> Numbers:
        """A convolution holds two blocks. Others hold one, and like Vela we leave room to fetch ahead."""
        ram = self.accelerator.block_ram
        sums = block.height * block.width * round_up(block.depth, SPLIT_DEPTH) * layer.accumulator_size
        inputs = self._input_bytes(layer, block, unit)
        if convolves:
            return (2 * inputs <= ram.input) & (2 * sums <= ram.accumulators)
        ahead = self._input_bytes(layer, block._replace(height=unit[0]), unit)
        return (inputs + ahead <= ram.input) & (sums <= ram.accumulators)

    def _input_bytes(self, layer: Workload, block: Block, unit: tuple[int, int]) -> Numbers:
        pixel, level = _pixel_bytes((layer.input_block_depth or block.depth) * layer.input_size)
        if (
            layer.has_weights and layer.input_block_depth
        ):  # a shallow input takes only the words that it fills
            pixel = np.minimum(pixel, round_up(layer.input_depth * layer.input_size, _INPUT_WORD * 2**level))
        unit_rows, unit_columns = np.array(self.accelerator.input_units(unit)).T[:, level]

        def extent(outputs: Numbers, stride: int, window: int) -> Numbers:
            size = (outputs - 1) * stride + min(window, SUB_KERNEL) + (layer.upscale == Upscale.NEAREST)
            return ceil_divide(size, 2 if layer.upscale else 1)

        rows = round_up(extent(block.height, layer.stride_y, layer.window_height), unit_rows)
        return rows * round_up(extent(block.width, layer.stride_x, layer.window_width), unit_columns) * pixel


def _may_be_reshaped(previous: Kernel, kernel: Kernel, source: FeatureMap) -> bool:
    """The signs of it: another width, a transposing reader, or two separate slices of one vector."""
    written = previous.ofm
    other_slice = source.shape[:2] == (1, 1) and not overlap(bounds(source), bounds(written))
    return source.shape.width != written.shape.width or kernel.reorders_output or other_slice


def _pixel_bytes(size: Numbers) -> tuple[Numbers, Numbers]:
    """The room that so many bytes of a pixel take in the input buffer, and which of its three modes."""
    level = np.searchsorted([_INPUT_WORD, 2 * _INPUT_WORD], size)
    return round_up(size, _INPUT_WORD * 2**level), level
