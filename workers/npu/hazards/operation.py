"""A kernel or a DMA, seen only as what it reads and writes."""

from typing import NamedTuple

from workers.npu.accelerators import TABLE_MEMORY_SIZE, Accelerator
from workers.npu.commands import INTERNAL, Dma, Kernel, Span, Storage
from workers.npu.hazards.access import Access, dma_access, index_accesses, map_accesses, overlap, span_access


class Operation(NamedTuple):
    label: str  # such as "kernel 12"
    reads: list[Access]
    writes: list[Access]
    destroys: list[Access]  # left holding nothing of use

    def conflicts_with(self, other: "Operation") -> bool:
        changes, other_changes = self.writes + self.destroys, other.writes + other.destroys
        return overlap(changes, other.reads + other_changes) or overlap(self.reads, other_changes)


def kernel_operation(kernel: Kernel, number: int, accelerator: Accelerator) -> Operation:
    reads = [access for feature_map in kernel.inputs for access in map_accesses(feature_map)]
    reads += [span_access(span) for span in (*kernel.weights, *kernel.scales, kernel.table) if span]
    writes = map_accesses(kernel.ofm) if kernel.ofm.storage is Storage.MEMORY else []
    destroys = []
    if accelerator.tables_share_banks and not kernel.table:
        destroys.append(span_access(Span(INTERNAL, accelerator.table_address, TABLE_MEMORY_SIZE)))
    return Operation(f"kernel {number}", reads, writes, destroys)


def dma_operation(dma: Dma, number: int) -> Operation:
    reads = [dma_access(dma, dma.source), *index_accesses(dma)]
    return Operation(f"DMA {number}", reads, [dma_access(dma, dma.destination)], [])
