"""U85's fast weight format: a header, then plain bytes or indices into a palette."""

import numpy as np

from workers.npu.errors import StreamError
from workers.npu.fields import Field
from workers.npu.weights.order import Weights

_HEADER_SIZE = 32
_RAW, _SMALL_PALETTE = Field(0, 1), Field(1, 1)
_RAW_OFFSET = Field(104, 8, signed=True)
_PALETTE = [(Field(start, 1), Field(start + 1, 8)) for start in range(112, 256, 9)]  # sign, magnitude


def decompress_fast(stream: bytes) -> Weights:
    if len(stream) < _HEADER_SIZE:
        raise StreamError("a fast weight stream is shorter than its header")
    header = int.from_bytes(stream[:_HEADER_SIZE], "little")
    data = np.frombuffer(stream, np.uint8, offset=_HEADER_SIZE)
    if _RAW.unpack(header):
        return data.view(np.int8).astype(np.int16) - np.int16(_RAW_OFFSET.unpack(header))
    palette = [(-1) ** sign.unpack(header) * magnitude.unpack(header) for sign, magnitude in _PALETTE]
    bits = 2 if _SMALL_PALETTE.unpack(header) else 4
    indices = data[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    weights: Weights = np.array(palette, np.int16)[indices.ravel()]
    return weights
