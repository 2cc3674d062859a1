"""Scale streams: a bias, a multiplier and a shift for each output channel, in ten bytes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers.npu.accelerators import Accelerator
from workers.npu.errors import StreamError

RECORD_SIZE = 10

# (first byte, bits) of the bias, the multiplier and the shift
_U55_RECORD = ((0, 40), (5, 32), (9, 6))
_U85_RECORDS = {32: ((0, 32), (4, 31), (8, 6)), 48: ((0, 48), (6, 15), (8, 6))}  # by accumulator width


class Scales(NamedTuple):
    bias: NDArray[np.int64]
    multiplier: NDArray[np.int64]
    shift: NDArray[np.int64]

    def channels(self, start: int, stop: int) -> "Scales":
        return Scales(*(column[start:stop] for column in self))


def decode_scales(
    streams: Sequence[bytes], depth: int, accelerator: Accelerator, accumulator_bits: int
) -> Scales:
    """The scales of `depth` output channels. With two streams, each has every other channel."""
    buffer = np.zeros(
        (depth + 1, RECORD_SIZE), np.uint8
    )  # a spare record, since columns are read 8 bytes wide
    records = buffer[:depth]
    for core, stream in enumerate(streams):
        share = records[core :: len(streams)]
        if len(stream) < share.size:
            raise StreamError("a scale stream holds fewer channels than its kernel has")
        share[:] = np.frombuffer(stream, np.uint8, share.size).reshape(share.shape)
    layout = _record(accelerator, accumulator_bits)
    bias, multiplier, shift = (_column(buffer, start, bits) for start, bits in layout)
    bias_bits = layout[0][1]
    return Scales(bias - (bias >> bias_bits - 1 << bias_bits), multiplier, shift)


def encode_scales(scales: Scales, accelerator: Accelerator, accumulator_bits: int) -> list[bytes]:
    """The stream of each U55 or U65 core that has a channel, or U85's one, unpadded."""
    records = np.zeros((len(scales.bias), RECORD_SIZE), np.uint8)
    for column, (start, bits) in zip(scales, _record(accelerator, accumulator_bits), strict=True):
        size = _bytes(bits)
        records[:, start : start + size] = column.astype("<i8").view(np.uint8).reshape(-1, 8)[:, :size]
    count = 1 if accelerator.family == "u85" else min(accelerator.cores, len(records))
    return [records[core::count].tobytes() for core in range(count)]


def _record(accelerator: Accelerator, accumulator_bits: int) -> tuple[tuple[int, int], ...]:
    return _U85_RECORDS[accumulator_bits] if accelerator.family == "u85" else _U55_RECORD


def _bytes(bits: int) -> int:
    return (bits + 7) // 8


def _column(buffer: NDArray[np.uint8], start: int, bits: int) -> NDArray[np.int64]:
    words = np.ndarray(len(buffer) - 1, "<i8", buffer, start, (RECORD_SIZE,))
    values: NDArray[np.int64] = words & (1 << bits) - 1
    return values
