"""The commands of each step, at its tensors' addresses."""

from itertools import islice

from msgspec.structs import replace

from workers.npu.commands import BRICK, CONSTANTS, Dma, FeatureMap, Kernel
from workers.npu.cost.system import System
from workers.npu.emit.blockdep import Backing
from workers.npu.families import family_of
from workers.pipeline.cascade.rolling import Ring, Slots
from workers.pipeline.cascade.steps import Step, StepSequence
from workers.pipeline.cascade.storage import TensorStorage
from workers.pipeline.ir.buffers import Buffer
from workers.pipeline.ir.parts import CONSTANT, Copy, dma_operands, views_of, with_dma_operands, with_views
from workers.pipeline.ir.program import Program


def kernels_of(
    sequence: StepSequence, addresses: dict[int, int], program: Program, system: System
) -> dict[int, list[Kernel]]:
    """The kernel or chain of each step. Its constants, weights and tables are still the lowering's."""
    family, storage = family_of(program.accelerator), sequence.storage
    kernels: dict[int, list[Kernel]] = {}
    written = CONSTANT  # by the previous step
    for position, step in enumerate(sequence.steps):
        if not isinstance(step, Step):
            continue
        tensors, chain = step.part.tensors, step.part.cut(step.box)
        views = [
            view
            if tensor == CONSTANT
            else _placed(view, program.tensors[tensor], storage[tensor], addresses[tensor])
            for tensor, view in zip(tensors, views_of(chain), strict=True)
        ]
        chain = [family.with_block(kernel, step.block) for kernel in with_views(chain, views)]
        dependency = 0
        if previous := kernels.get(position - 1):
            constant = Backing(0, False, system.port_of(CONSTANTS) == system.port_of(previous[-1].ofm.region))
            backings = (
                constant if tensor == CONSTANT else Backing(storage[tensor].size, tensor == written)
                for tensor in tensors
            )
            dependency = min(
                family.blockdep(previous[-1], kernel, list(islice(backings, len(kernel.inputs))))
                for kernel in chain
            )
        kernels[position] = [replace(kernel, blockdep=dependency) for kernel in chain]
        written = tensors[-1]
    return kernels


def copies_of(sequence: StepSequence, addresses: dict[int, int]) -> dict[int, Dma]:
    """The DMA of each step that is a Copy. Its constants are still the lowering's."""

    def placed(tensor: int, operand: tuple[int, int]) -> tuple[int, int]:
        return (
            operand
            if tensor == CONSTANT
            else (sequence.storage[tensor].region, addresses[tensor] + operand[1])
        )

    return {
        position: with_dma_operands(step.dma, list(map(placed, step.tensors, dma_operands(step.dma))))
        for position, step in enumerate(sequence.steps)
        if isinstance(step, Copy)
    }


def _placed(view: FeatureMap, buffer: Buffer, storage: TensorStorage, address: int) -> FeatureMap:
    """A view of a tensor as the lowering lays it out, in that storage at that address."""
    offset, rolling = view.bases[0], storage.rolling
    if isinstance(rolling, Ring):
        row, within = divmod(offset, view.stride_y)
        row %= rolling.rows
        height = min(view.shape.height, rolling.rows - row)
        wrapped = address + within if height < view.shape.height else 0
        bases = address + row * view.stride_y + within, 0, wrapped, 0
        return replace(view, region=storage.region, bases=bases, height0=height, height1=height)
    if isinstance(rolling, Slots):
        piece = int(rolling.cuts.searchsorted(offset, "right")) - 1
        address += piece % rolling.slots * (rolling.size // rolling.slots)
        offset -= int(rolling.cuts[piece])
    if not storage.compact:
        return replace(view, region=storage.region, bases=(address + offset, 0, 0, 0))
    assert buffer.grid
    size, pixel = view.element_size, buffer.grid.depth * view.element_size
    brick, column_offset = divmod(offset % view.stride_y, view.stride_c)
    address += buffer.compacted(offset) + column_offset // view.stride_x * pixel + brick * BRICK * size
    strides = {"stride_y": buffer.grid.pitch(bricked=False), "stride_x": pixel, "stride_c": size}
    return replace(view, region=storage.region, bases=(address, 0, 0, 0), bricked=False, **strides)
