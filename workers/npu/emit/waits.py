"""The waits that keep kernels and DMAs from racing."""

from collections import deque
from collections.abc import Sequence

from workers.npu.accelerators import Accelerator
from workers.npu.commands import Dma, Kernel, Storage, Wait
from workers.npu.emit.ranges import Ranges, ranges_of

_MOST_LEFT_RUNNING = 1  # Arm's streams never let more DMAs pass a wait


def waits_before_each(commands: Sequence[Kernel | Dma], accelerator: Accelerator) -> list[list[Wait]]:
    """A DMA counts as running until a wait covers it, so the result holds whatever the depth of its queue."""
    tracker = _Tracker(accelerator)
    for command in commands:
        tracker.start(command)
    return tracker.waits


class _Tracker:
    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        self._chains: deque[list[Kernel]] = deque(maxlen=accelerator.max_outstanding_kernels)
        self._dmas: deque[tuple[int, Ranges]] = deque()  # each with its place in `waits`
        self.waits: list[list[Wait]] = []

    def start(self, command: Kernel | Dma) -> None:
        self.waits.append([])
        if isinstance(command, Kernel):
            if not self._chains or self._chains[-1][-1].ofm.storage is not Storage.CHAINED:
                self._chains.append([])
            self._chains[-1].append(command)
            if self._dmas:
                self._wait_for_dmas(ranges_of(command, self._accelerator))
            return
        ranges = ranges_of(command, self._accelerator)
        self._wait_for_dmas(ranges)
        self._wait_for_kernels(ranges)
        self._dmas.append((len(self.waits) - 1, ranges))

    def _wait_for_dmas(self, ranges: Ranges) -> None:
        for newer, (_, running) in enumerate(reversed(self._dmas)):
            if ranges.conflicts_with(running):
                left = min(newer, _MOST_LEFT_RUNNING)
                while len(self._dmas) > left:
                    self._dmas.popleft()
                if left < self._accelerator.max_outstanding_dmas:
                    self.waits[-1].append(Wait(0, for_dma=True, outstanding=left))
                else:
                    # U55 runs one DMA at a time, and its waits leave none running. To wait just before the
                    # newest DMA costs nothing, since that one could not have started sooner.
                    self.waits[self._dmas[0][0]].insert(0, Wait(0, for_dma=True, outstanding=0))
                return

    def _wait_for_kernels(self, ranges: Ranges) -> None:
        for newer, running in enumerate(reversed(self._chains)):
            if any(ranges.conflicts_with(ranges_of(each, self._accelerator)) for each in running):
                while len(self._chains) > newer:
                    self._chains.popleft()
                self.waits[-1].append(Wait(0, for_dma=False, outstanding=newer))
                return
