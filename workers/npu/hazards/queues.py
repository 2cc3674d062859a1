"""Kernels and DMAs run in two queues that overlap freely. Only waits keep them in order."""

from collections import deque
from collections.abc import Iterator

from workers.npu.accelerators import Accelerator
from workers.npu.commands import Wait
from workers.npu.hazards.operation import Operation


class Queues:
    """The operations that may still be running. No depth is assumed for the DMA queue."""

    def __init__(self, accelerator: Accelerator) -> None:
        self._dmas: deque[Operation] = deque()
        self._chains: deque[list[Operation]] = deque(maxlen=accelerator.max_outstanding_kernels)

    def wait(self, wait: Wait) -> None:
        queue = self._dmas if wait.for_dma else self._chains
        while len(queue) > wait.outstanding:
            queue.popleft()

    def start_kernel(self, kernel: Operation, chained: bool) -> list[str]:
        """A chained kernel runs as one with the kernel before it."""
        if chained and self._chains:
            self._chains[-1].append(kernel)
        else:
            self._chains.append([kernel])
        return list(self._missing_dma_waits(kernel))

    def start_dma(self, dma: Operation) -> list[str]:
        faults = list(self._missing_dma_waits(dma))
        faults += [
            f"shares bytes with {kernel.label}, and no KERNEL_WAIT lies between them"
            for chain in self._chains
            for kernel in chain
            if dma.conflicts_with(kernel)
        ]
        self._dmas.append(dma)
        return faults

    def waits_needed(self, operation: Operation, is_dma: bool) -> list[Wait]:
        """The least strict waits that would let the operation start."""
        queues = {True: [[dma] for dma in self._dmas], False: list(self._chains) if is_dma else []}
        waits = []
        for for_dma, queue in queues.items():
            conflicts = [any(map(operation.conflicts_with, running)) for running in reversed(queue)]
            if any(conflicts):
                waits.append(Wait(0, for_dma, conflicts.index(True)))
        return waits

    def _missing_dma_waits(self, operation: Operation) -> Iterator[str]:
        for dma in self._dmas:
            if operation.conflicts_with(dma):
                yield f"shares bytes with {dma.label}, and no DMA_WAIT lies between them"
