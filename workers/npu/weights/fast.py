"""U85's fast weight format: a header, then plain bytes or indices into a palette."""

import numpy as np

from workers.npu.errors import StreamError
from workers.npu.fields import Field
from workers.npu.weights.order import Weights

_HEADER_SIZE = 32
_PALETTE_SIZE, _SMALL_PALETTE_SIZE = 16, 4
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


def compress_fast(values: Weights, always_raw: bool) -> bytes:
    """The inverse of `decompress_fast`. Vela uses no palette for 2:4 sparse weights: that is `always_raw`."""
    distinct, first_uses = np.unique(values, return_index=True)
    palette = distinct[first_uses.argsort()][:_PALETTE_SIZE]  # Vela fills it even where it goes unused
    header = sum(
        sign.pack(entry < 0) + magnitude.pack(abs(entry))
        for (sign, magnitude), entry in zip(_PALETTE, palette.tolist(), strict=False)
    )
    if always_raw or len(distinct) > _PALETTE_SIZE:
        low, high = int(distinct[0]), int(distinct[-1])
        if high - low > 255:
            raise ValueError("the fast format holds weights that span at most 256 values")
        offset = max(-128 - low, 0) + min(127 - high, 0)
        header += _RAW.pack(1) + _RAW_OFFSET.pack(offset)
        data = (values + offset).astype(np.int8).tobytes()
    else:
        small = len(palette) <= _SMALL_PALETTE_SIZE
        header += _SMALL_PALETTE.pack(small)
        indices = palette.argsort()[distinct.searchsorted(values)].astype(np.uint8)
        bits = np.unpackbits(indices[:, None], axis=1, count=2 if small else 4, bitorder="little")
        data = np.packbits(bits, bitorder="little").tobytes()
    return header.to_bytes(_HEADER_SIZE, "little") + data + bytes(-len(data) % _HEADER_SIZE)
