"""A constants region that is built anew from an old one."""

from workers.npu.commands import Span
from workers.pipeline.ir.buffers import ALIGNMENT


class Constants:
    """The new constants region. It holds only what the new streams read, and equal bytes once."""

    def __init__(self, lowered: bytes) -> None:
        self._lowered = lowered
        self._addresses: dict[bytes, int] = {}
        self.data = bytearray()

    def add(self, data: bytes) -> int:
        if data not in self._addresses:
            self._addresses[data] = len(self.data)
            self.data += data + bytes(-len(data) % ALIGNMENT)
        return self._addresses[data]

    def carry_over(self, span: Span) -> Span:
        """Copy a span of the lowering's constants, and keep its alignment."""
        lead = span.address % ALIGNMENT
        return span._replace(address=self.add(self._lowered[span.address - lead : span.end]) + lead)
