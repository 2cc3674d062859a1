"""The kernel of each step, at its tensors' addresses."""

from msgspec.structs import replace

from workers.npu.commands import BRICK, FeatureMap, Kernel
from workers.npu.emit.blockdep import Backing
from workers.npu.families import family_of
from workers.pipeline.cascade.rolling import Ring, Slots
from workers.pipeline.cascade.steps import Step, StepSequence
from workers.pipeline.cascade.storage import TensorStorage
from workers.pipeline.ir.buffers import Buffer
from workers.pipeline.ir.parts import CONSTANT, Barrier, with_views
from workers.pipeline.ir.program import Program


def kernels_of(sequence: StepSequence, addresses: dict[int, int], program: Program) -> dict[int, Kernel]:
    """The kernels by step. Their constants, weights and tables are still where the lowering has them."""
    kernels: dict[int, Kernel] = {}
    written = CONSTANT  # by the previous kernel
    for position, step in enumerate(sequence.steps):
        if isinstance(step, Barrier):
            continue
        kernel = _kernel(step, sequence.storage, addresses, program)
        dependency = 0
        if position - 1 in kernels:
            backings = [
                Backing(0 if tensor == CONSTANT else sequence.storage[tensor].size, tensor == written)
                for tensor in step.part.tensors[:-1]
            ]
            dependency = family_of(program.accelerator).blockdep(kernels[position - 1], kernel, backings)
        kernels[position] = replace(kernel, blockdep=dependency)
        written = step.part.tensors[-1]
    return kernels


def _kernel(step: Step, storage: list[TensorStorage], addresses: dict[int, int], program: Program) -> Kernel:
    kernel = step.part.cut(step.box)
    views = [
        view
        if tensor == CONSTANT
        else _placed(view, program.tensors[tensor], storage[tensor], addresses[tensor])
        for tensor, view in zip(step.part.tensors, (*kernel.inputs, kernel.ofm), strict=True)
    ]
    return family_of(program.accelerator).with_block(with_views(kernel, views), step.block)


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
