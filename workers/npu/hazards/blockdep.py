"""BLOCKDEP is all that keeps a kernel from reading what the kernel before it has yet to write.

A kernel works through jobs: depth first, then width, then height. With BLOCKDEP n, its job i from the
start may run before the previous kernel's block j from the end is written, whenever i + j < n.
"""

from collections.abc import Iterator
from itertools import islice

from workers.npu.accelerators import Accelerator, Shape
from workers.npu.commands import FeatureMap, Kernel, Kind
from workers.npu.hazards.access import Access, Patch, map_accesses, overlap, patch_accesses
from workers.npu.hazards.buffers import channels_in_a_job, sums_channels
from workers.npu.hazards.operation import kernel_writes


def blockdep_faults(previous: Kernel, kernel: Kernel, accelerator: Accelerator) -> Iterator[str]:
    safe = safe_blockdep(previous, kernel, accelerator)
    if kernel.blockdep > safe:
        yield f"has BLOCKDEP {kernel.blockdep}, but the kernel before it allows at most {safe}"


def safe_blockdep(previous: Kernel, kernel: Kernel, accelerator: Accelerator) -> int:
    """The kernel's own BLOCKDEP, or the highest that is safe if that is lower."""
    limit = kernel.blockdep
    if accelerator.tables_share_banks and previous.table and not kernel.table:
        return 0  # this kernel's buffers would overwrite the table
    if not limit:
        return limit
    written = kernel_writes(previous)
    inputs = [each for each in kernel.inputs if overlap(map_accesses(each), written)]
    if not inputs:
        return limit
    if previous.reorders_output:
        return 0
    last_blocks = [
        patch_accesses(previous.ofm, box) for box in islice(_blocks(previous, backwards=True), limit)
    ]
    for i, job in enumerate(islice(_jobs(kernel, inputs, accelerator), limit)):
        limit = next(
            (i + j for j, block in enumerate(last_blocks) if i + j < limit and overlap(job, block)), limit
        )
    return limit


def _blocks(kernel: Kernel, backwards: bool = False) -> Iterator[Patch]:
    rows, columns, slices = (
        range(0, size, step)[:: -1 if backwards else 1]
        for size, step in zip(kernel.shape, kernel.block, strict=True)
    )
    return (Patch(y, x, c, kernel.block) for y in rows for x in columns for c in slices)


def _jobs(kernel: Kernel, inputs: list[FeatureMap], accelerator: Accelerator) -> Iterator[list[Access]]:
    """What each job reads."""
    for block in _blocks(kernel):
        window = _input_window(kernel, block)
        for box in _depth_slices(kernel, window, accelerator):
            yield [
                access for each in inputs for access in patch_accesses(each, _broadcast(box, each, kernel))
            ]


def _input_window(kernel: Kernel, block: Patch) -> Patch:
    if kernel.arithmetic.resize:
        rows, columns = (
            (max(start * axis.step + axis.offset, 0) // axis.unit, (size - 1) * axis.step // axis.unit + 1)
            for axis, start, size in zip(kernel.arithmetic.resize, block[:2], block.shape[:2], strict=True)
        )
        return Patch(rows[0], columns[0], block.front, Shape(rows[1], columns[1], block.shape.depth))
    window = kernel.window
    top, left = block.top * window.stride_y - window.pad_top, block.left * window.stride_x - window.pad_left
    height, width = window.reach(block.shape.height, block.shape.width)
    if window.upscale:
        height, width = (top + height + 1) // 2 - top // 2, (left + width + 1) // 2 - left // 2
        top, left = top // 2, left // 2
    return Patch(top, left, block.front, Shape(height, width, block.shape.depth))


def _depth_slices(kernel: Kernel, window: Patch, accelerator: Accelerator) -> Iterator[Patch]:
    """A kernel that sums over channels has one job for each slice of its input's depth."""
    if not sums_channels(kernel):
        yield window
        return
    depth = channels_in_a_job(kernel, accelerator)
    for front in range(0, kernel.ifm.shape.depth, depth):
        yield Patch(window.top, window.left, front, window.shape._replace(depth=depth))


def _broadcast(box: Patch, feature_map: FeatureMap, kernel: Kernel) -> Patch:
    """Every job reads the one row, column or channel of an input that has only one."""
    if kernel.kind is not Kind.ELEMENTWISE:
        return box
    top, left, front = (
        0 if size == 1 else start for start, size in zip(box[:3], feature_map.shape, strict=True)
    )
    return Patch(top, left, front, box.shape)
