"""Walk a command stream, and apply every rule to each operation."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import count

from workers.npu.accelerators import Accelerator
from workers.npu.commands import Command, Dma, Kernel, Storage
from workers.npu.hazards.access import Bytes
from workers.npu.hazards.blockdep import blockdep_faults
from workers.npu.hazards.buffers import buffer_faults, buffer_settings
from workers.npu.hazards.layout import dma_layout_faults, kernel_layout_faults, self_overlap_faults
from workers.npu.hazards.memory import Memory
from workers.npu.hazards.operation import Operation, dma_operation, kernel_operation
from workers.npu.hazards.precedent import TransposedConvolutions, sums_bricks, wait_faults
from workers.npu.hazards.queues import Queues
from workers.npu.hazards.u85 import Chains


def find_hazards(
    commands: Iterable[Command], accelerator: Accelerator, states: Mapping[int, Bytes]
) -> Iterator[str]:
    """A description of each hazard, in stream order. Kernels and DMAs are each numbered from 0.

    `states` says which bytes of each region hold a value (see `Memory`), and is updated along the way.
    """
    walk = _Walk(accelerator, states)
    kernels, dmas = count(), count()
    for command in commands:
        if isinstance(command, Kernel):
            operation = kernel_operation(command, next(kernels), accelerator)
            faults = walk.kernel_faults(command, operation)
        elif isinstance(command, Dma):
            operation = dma_operation(command, next(dmas))
            faults = walk.dma_faults(command, operation)
        else:
            walk.queues.wait(command)
            yield from (
                f"a wait (word {command.offset}) {each}" for each in wait_faults(command, accelerator)
            )
            continue
        # The other rules take for granted that an operation stays inside its regions.
        for fault in list(walk.memory.range_faults(operation)) or faults:
            yield f"{operation.label} (word {command.offset}) {fault}"


class _Walk:
    def __init__(self, accelerator: Accelerator, states: Mapping[int, Bytes]) -> None:
        self.memory = Memory(states, accelerator)
        self.queues = Queues(accelerator)
        self._accelerator = accelerator
        self._previous: Kernel | None = None  # the last to write memory
        self._in_chain = False
        self._chains = Chains(accelerator)
        self._judged: dict[tuple[object, ...], list[str]] = {}
        self._transposed = TransposedConvolutions()

    def kernel_faults(self, kernel: Kernel, operation: Operation) -> Iterator[str]:
        yield from kernel_layout_faults(kernel)
        if self._accelerator.family == "u85":
            yield from self._chains.kernel_faults(kernel)
        else:
            yield from self._buffer_faults(kernel)
        yield from self._transposed.stripe_faults(kernel)
        if sums_bricks(kernel, self._accelerator):
            yield "is a REDUCE_SUM over NHCWB16, where this accelerator needs NHWC"
        yield from self_overlap_faults(kernel, operation)
        yield from self.memory.unwritten_reads(operation)
        yield from self.queues.start_kernel(operation, self._in_chain)
        if self._previous:
            yield from blockdep_faults(self._previous, kernel, self._accelerator)
        self.memory.store(operation)
        self._in_chain = kernel.ofm.storage is Storage.CHAINED
        if not self._in_chain:
            self._previous = kernel

    def dma_faults(self, dma: Dma, operation: Operation) -> Iterator[str]:
        if self._in_chain:
            yield "starts inside a chain"
        yield from dma_layout_faults(dma, self._accelerator)
        yield from self.queues.start_dma(operation)
        if dma.counts == (1, 1) and dma.index is None:
            self.memory.copy(operation.reads[0], operation.writes[0])
        else:
            yield from self.memory.unwritten_reads(operation)
            self.memory.store(operation)

    def _buffer_faults(self, kernel: Kernel) -> list[str]:
        settings = buffer_settings(kernel)
        if settings not in self._judged:
            self._judged[settings] = list(buffer_faults(kernel, self._accelerator))
        return self._judged[settings]
