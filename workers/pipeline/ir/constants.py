"""A constants region that is added to, or built anew from an old one."""

from msgspec.structs import replace

from workers.npu.accelerators import Accelerator
from workers.npu.commands import CONSTANTS, Kernel, Span
from workers.npu.weights.codec import encode_scale_streams, encode_weight_streams
from workers.npu.weights.order import WeightLayout, Weights
from workers.npu.weights.scales import Scales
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


def appended(constants: bytearray, data: bytes) -> Span:
    """Add to the constants, at an aligned address."""
    constants += bytes(-len(constants) % ALIGNMENT) + data
    return Span(CONSTANTS, len(constants) - len(data), len(data))


def with_weights(
    kernel: Kernel, weights: Weights, scales: Scales, constants: bytearray, accelerator: Accelerator
) -> Kernel:
    """The kernel with these weights and scales, which are added to the constants."""
    weight_streams = encode_weight_streams(weights, WeightLayout.of(kernel, accelerator))
    scale_streams = encode_scale_streams(scales, kernel, accelerator)
    return replace(
        kernel,
        weights=tuple(appended(constants, each) for each in weight_streams),
        scales=tuple(appended(constants, each) for each in scale_streams),
    )
