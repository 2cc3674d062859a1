"""The encoded weights and scales of Parts, whole or in slices of output channels."""

from collections import Counter
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from workers.npu.commands import CONSTANTS, Span
from workers.npu.memory import read_span
from workers.npu.rounding import ceil_divide, round_up
from workers.npu.weights.codec import (
    STREAM_ALIGNMENT,
    WeightReader,
    encode_scale_streams,
    encode_weight_streams,
)
from workers.npu.weights.order import WeightLayout
from workers.npu.workload import SPLIT_DEPTH
from workers.pipeline.cascade.options import SearchOptions
from workers.pipeline.ir.box import Range
from workers.pipeline.ir.parts import Part
from workers.pipeline.ir.program import Program

# By the number of a Part that can be sliced: the encoded bytes before each group of channels, and in all.
WeightProfiles = dict[int, list[int]]


class WeightSlice(NamedTuple):
    """The weights of some output channels. Equal slices are encoded once, and may share one copy in SRAM."""

    streams: tuple[Span, ...]  # the lowering's weights and scales
    channels: Range
    block_depth: int


class EncodedWeights(NamedTuple):
    scales: list[bytes]  # one for each core
    weights: list[bytes]

    @property
    def data(self) -> bytes:
        return b"".join(self.scales + self.weights)


def shared_streams(program: Program) -> set[tuple[Span, ...]]:
    """The weights that several Parts use, as the steps of a recurrent layer do."""
    counts = Counter(part.streams for part in program.parts() if part.kernel.weights)
    return {streams for streams, count in counts.items() if count > 1}


def slice_unit(part: Part) -> int:
    """Slices of a Part's channels start at multiples of this."""
    return max(SPLIT_DEPTH, part.kernel.micro_block.depth)


def channel_slices(part: Part, depth: int) -> list[Range]:
    return [Range(front, min(front + depth, part.depth)) for front in range(0, part.depth, depth)]


def expected_bytes(part: Part, channels: Range, profiles: WeightProfiles, options: SearchOptions) -> int:
    """The room that the weights of those channels are very likely to fit in, whatever the block depth."""
    size: float = sum(span.length for span in part.streams)
    if channels.size < part.depth:
        profile, unit = profiles[part.number], slice_unit(part)
        share = profile[ceil_divide(channels.stop, unit)] - profile[channels.start // unit]
        size = size * share / profile[-1] + options.stream_overhead * len(part.kernel.weights)
    return int(round_up(int(size * options.reencoding_margin), STREAM_ALIGNMENT))


class WeightEncoder:
    def __init__(self, program: Program, reader: WeightReader) -> None:
        self._program, self._reader = program, reader
        self._regions = {CONSTANTS: np.frombuffer(program.constants, np.uint8)}

    def encode(self, part: Part, piece: WeightSlice) -> EncodedWeights:
        """The streams of a slice. Vela's own bytes are kept where their order still holds."""
        kernel, accelerator = part.kernel, self._program.accelerator
        scales = [] if part.scales_apart else [read_span(self._regions, span) for span in kernel.scales]
        whole = piece.channels.size == part.depth
        if whole and piece.block_depth == kernel.block.depth:
            return EncodedWeights(scales, [read_span(self._regions, span) for span in kernel.weights])
        if not whole:
            channels = self._reader.scales(kernel, self._regions).channels(*piece.channels)
            scales = encode_scale_streams(channels, kernel, accelerator)
        layout = replace(WeightLayout.of(kernel, accelerator), block_depth=piece.block_depth)
        weights = self._reader.weights(kernel, self._regions)[slice(*piece.channels)]
        return EncodedWeights(scales, encode_weight_streams(weights, layout))

    def profiles(self) -> WeightProfiles:
        """The size of each group of channels, found by encoding it: pruned ones compress very unevenly."""
        shared = shared_streams(self._program)
        profiles = {}
        for part in self._program.parts():
            unit, streams = slice_unit(part), part.streams
            if (
                part.kernel.weights
                and part.depth > unit
                and streams not in shared
                and not part.kernel.is_rigid
            ):
                groups = (WeightSlice(streams, channels, unit) for channels in channel_slices(part, unit))
                profiles[part.number] = [0, *accumulate(len(self.encode(part, each).data) for each in groups)]
        return profiles
