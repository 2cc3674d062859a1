"""The kernel of each step, at its tensors' addresses."""

from msgspec.structs import replace

from workers.npu.accelerators import Shape
from workers.npu.commands import BRICK, FeatureMap, Kernel, Kind
from workers.npu.emit.blockdep import Backing, blockdep
from workers.npu.emit.ranges import channel_offset
from workers.pipeline.cascade.rolling import Ring, Slots, compacted
from workers.pipeline.cascade.steps import Step, StepSequence
from workers.pipeline.cascade.storage import TensorStorage
from workers.pipeline.ir.parts import CONSTANT, Barrier, Buffer, Program, Rows


def kernels_of(sequence: StepSequence, addresses: dict[int, int], program: Program) -> dict[int, Kernel]:
    """By step. Their constants, weights and tables are still where the lowering has them."""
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
            dependency = blockdep(kernels[position - 1], kernel, backings, program.accelerator)
        kernels[position] = replace(kernel, blockdep=dependency)
        written = step.part.tensors[-1]
    return kernels


def _kernel(step: Step, storage: list[TensorStorage], addresses: dict[int, int], program: Program) -> Kernel:
    part, kernel = step.part, step.part.kernel
    front, back = (step.weights.front, step.weights.back) if step.weights else (0, kernel.shape.depth)
    views, window = [], kernel.window
    for slot, (tensor, view) in enumerate(zip(part.tensors, part.views, strict=True)):
        rows = Rows(0, view.shape.height, window.pad_top, window.pad_bottom)
        if step.bottom - step.top < part.rows:
            rows = part.view_rows(slot, step.top, step.bottom)
            if slot == 0:
                window = replace(window, pad_top=rows.pad_top, pad_bottom=rows.pad_bottom)
        sliced = slot == len(part.views) - 1 or kernel.kind is Kind.DEPTHWISE
        view = _window(view, rows, *((front, back) if sliced else (0, view.shape.depth)))
        if tensor != CONSTANT:
            view = _placed(view, program.tensors[tensor], storage[tensor], addresses[tensor])
        views.append(view)
    return replace(
        kernel,
        ifm=views[0],
        ifm2=views[1] if len(views) > 2 else kernel.ifm2,
        ofm=views[-1],
        shape=views[-1].shape,
        window=window,
        block=step.block,
    )


def _window(view: FeatureMap, rows: Rows, front: int, back: int) -> FeatureMap:
    shape = Shape(rows.stop - rows.start, view.shape.width, back - front)
    base = view.bases[0] + rows.start * view.stride_y + channel_offset(view, front)
    return replace(view, bases=(base, 0, 0, 0), shape=shape, height0=shape.height, height1=shape.height)


def _placed(view: FeatureMap, buffer: Buffer, storage: TensorStorage, address: int) -> FeatureMap:
    offset, fold = view.bases[0], storage.fold
    if isinstance(fold, Ring):
        row, within = divmod(offset, view.stride_y)
        row %= fold.rows
        height = min(view.shape.height, fold.rows - row)
        bases = (
            address + row * view.stride_y + within,
            0,
            (address + within) * (height < view.shape.height),
            0,
        )
        return replace(view, region=storage.region, bases=bases, height0=height, height1=height)
    if isinstance(fold, Slots):
        piece = int(fold.cuts.searchsorted(offset, "right")) - 1
        address += piece % fold.slots * (fold.size // fold.slots)
        offset -= int(fold.cuts[piece])
    if not storage.compact:
        return replace(view, region=storage.region, bases=(address + offset, 0, 0, 0))
    assert buffer.grid
    size, pixel = view.element_size, buffer.grid.depth * view.element_size
    brick, column_offset = divmod(offset % view.stride_y, view.stride_c)
    address += compacted(offset, buffer) + column_offset // view.stride_x * pixel + brick * BRICK * size
    strides = {"stride_y": buffer.grid.pitch(bricked=False), "stride_x": pixel, "stride_c": size}
    return replace(view, region=storage.region, bases=(address, 0, 0, 0), bricked=False, **strides)
