"""Command words from register values. A register is sent only when it changes."""

from collections.abc import Iterable, Mapping

import numpy as np

from workers.npu.commands import Wait
from workers.npu.fields import Register

_STOP_MASK = 0xFFFF


class StreamWriter:
    def __init__(self, table: Mapping[str, Register]) -> None:
        self._table = table
        self._sent: dict[str, int] = {}
        self._words: list[int] = []

    def set(self, values: Mapping[str, int]) -> None:
        sent = self._sent
        for name in [name for name, value in values.items() if sent.get(name) != value]:
            sent[name] = values[name]
            self._words += self._table[name].words(values[name])

    def forget(self, names: Iterable[str]) -> None:
        """Send these registers at their next use, whatever their values."""
        for name in names:
            self._sent.pop(name, None)

    def start(self, operation: str, waits: Iterable[Wait], mode: str | None = None) -> None:
        """Start a kernel in one of its modes, or a DMA, after its waits."""
        for wait in waits:
            self._words += self._table["OP_DMA_WAIT" if wait.for_dma else "OP_KERNEL_WAIT"].words(
                wait.outstanding
            )
        register = self._table[operation]
        self._words += register.words(0 if mode is None else register.encode(value=mode))

    def finish(self) -> bytes:
        return np.array([*self._words, *self._table["OP_STOP"].words(_STOP_MASK)], "<u4").tobytes()
