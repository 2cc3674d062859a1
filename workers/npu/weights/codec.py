"""Converts between a kernel's streams in memory and its weights as an OHWI array."""

from collections.abc import Sequence

import numpy as np
from ethosu import mlw_codec
from msgspec.structs import replace

from workers.npu.accelerators import Accelerator
from workers.npu.commands import BRICK, Kernel
from workers.npu.errors import StreamError
from workers.npu.memory import Regions, read_span
from workers.npu.weights.cache import SizedCache
from workers.npu.weights.decompressor import decompress
from workers.npu.weights.fast import compress_fast, decompress_fast
from workers.npu.weights.order import WeightLayout, Weights, from_streams, to_streams
from workers.npu.weights.scales import RECORD_SIZE, Scales, decode_scales, encode_scales
from workers.sandbox import CrashError, sandboxed

STREAM_ALIGNMENT = 16

_decoded: SizedCache[Weights] = SizedCache(128 << 20)


class WeightReader:
    """Decodes weights, without their zero point."""

    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator = accelerator

    def weights(self, kernel: Kernel, regions: Regions) -> Weights:
        streams = tuple(read_span(regions, span) for span in kernel.weights)
        return self.decode(streams, WeightLayout.of(kernel, self.accelerator))

    def scales(self, kernel: Kernel, regions: Regions) -> Scales:
        streams = [read_span(regions, span) for span in kernel.scales]
        return decode_scales(
            streams, kernel.shape.depth, self.accelerator, kernel.arithmetic.accumulator_bits
        )

    def decode(self, streams: tuple[bytes, ...], layout: WeightLayout) -> Weights:
        """The OHWI weights in these streams. They are shared between callers, and so read-only."""
        weights = _decoded.get((streams, layout))
        if weights is None:
            values_of = decompress_fast if layout.format.fast else _decompress_standard
            weights = from_streams([values_of(stream) for stream in streams], layout)
            weights.flags.writeable = False
            _decoded.put((streams, layout), weights, weights.nbytes + sum(map(len, streams)))
        return weights


def _decompress_standard(stream: bytes) -> Weights:
    try:
        return np.frombuffer(sandboxed(decompress, stream), np.int16)
    except CrashError:
        raise StreamError("a weight stream is corrupt") from None


def encode_weight_streams(weights: Weights, layout: WeightLayout) -> list[bytes]:
    """One aligned stream for each core that has a channel, or one in all in the fast format.

    `weights` may be any range of output channels: it stands in for the layout's shape.
    """
    outputs, height, width, inputs = weights.shape
    streams = to_streams(weights, replace(layout, shape=(outputs, height, width, inputs)))
    if layout.format.fast:
        return [compress_fast(streams[0], always_raw=layout.format.sparse)]
    return _aligned([bytes(mlw_codec.encode(values.tolist())) for values in streams], b"\xff")


def encode_scale_streams(scales: Scales, kernel: Kernel, accelerator: Accelerator) -> list[bytes]:
    """One aligned stream for each U55 or U65 core that has a channel, or U85's one.

    `scales` may be any range of the kernel's channels. U85 takes whole groups of them.
    """
    group = max(BRICK, kernel.micro_block.depth) * RECORD_SIZE
    streams = encode_scales(scales, accelerator, kernel.arithmetic.accumulator_bits)
    return _aligned(streams, b"\0", group if accelerator.family == "u85" else STREAM_ALIGNMENT)


def _aligned(streams: Sequence[bytes], filler: bytes, unit: int = STREAM_ALIGNMENT) -> list[bytes]:
    return [stream + filler * (-len(stream) % unit) for stream in streams]
