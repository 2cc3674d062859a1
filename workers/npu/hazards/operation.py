"""A kernel or a DMA, seen only as what it reads and writes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from workers.npu.accelerators import TABLE_MEMORY_SIZE, Accelerator
from workers.npu.commands import INTERNAL, Command, Dma, Kernel, Span, Storage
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
    destroys = []
    if accelerator.tables_share_banks and not kernel.table:
        destroys.append(span_access(Span(INTERNAL, accelerator.table_address, TABLE_MEMORY_SIZE)))
    return Operation(f"kernel {number}", reads, kernel_writes(kernel), destroys)


def dma_operation(dma: Dma, number: int) -> Operation:
    reads = [dma_access(dma, dma.source), *index_accesses(dma)]
    return Operation(f"DMA {number}", reads, [dma_access(dma, dma.destination)], [])


def kernel_writes(kernel: Kernel) -> list[Access]:
    return list(map_accesses(kernel.ofm)) if kernel.ofm.storage is Storage.MEMORY else []


def stream_writes(commands: Iterable[Command]) -> Iterator[Access]:
    for command in commands:
        if isinstance(command, Kernel):
            yield from kernel_writes(command)
        elif isinstance(command, Dma):
            yield dma_access(command, command.destination)
