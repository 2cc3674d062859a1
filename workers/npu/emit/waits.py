"""The waits that keep kernels and DMAs from racing."""

from collections import deque

from workers.npu.accelerators import Accelerator
from workers.npu.commands import Dma, Kernel, Wait
from workers.npu.emit.ranges import Ranges, ranges_of

_MOST_LEFT_RUNNING = 1  # Arm's streams never let more DMAs pass a wait


class WaitTracker:
    """A DMA counts as running until a wait covers it, so the result holds whatever the depth of its queue."""

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        self._kernels: deque[Kernel] = deque(maxlen=accelerator.max_outstanding_kernels)
        self._dmas: deque[Ranges] = deque()

    def waits_before(self, command: Kernel | Dma) -> list[Wait]:
        """Call it once for each command, in order."""
        if isinstance(command, Kernel):
            self._kernels.append(command)
            return self._dma_waits(ranges_of(command, self._accelerator)) if self._dmas else []
        ranges = ranges_of(command, self._accelerator)
        waits = self._dma_waits(ranges) + self._kernel_waits(ranges)
        self._dmas.append(ranges)
        return waits

    def _dma_waits(self, ranges: Ranges) -> list[Wait]:
        for newer, running in enumerate(reversed(self._dmas)):
            if ranges.conflicts_with(running):
                left = min(newer, _MOST_LEFT_RUNNING)
                while len(self._dmas) > left:
                    self._dmas.popleft()
                return [Wait(0, for_dma=True, outstanding=left)]
        return []

    def _kernel_waits(self, ranges: Ranges) -> list[Wait]:
        for newer, running in enumerate(reversed(self._kernels)):
            if ranges.conflicts_with(ranges_of(running, self._accelerator)):
                while len(self._kernels) > newer:
                    self._kernels.popleft()
                return [Wait(0, for_dma=False, outstanding=newer)]
        return []
