"""What a Part costs at each stripe height and placement of its weights, with the best block of its record."""

from typing import NamedTuple

import numpy as np

from workers.npu.accelerators import Shape
from workers.npu.cost.kernels import Site, Streams
from workers.npu.cost.system import CONSTANTS, System
from workers.npu.rounding import Numbers
from workers.npu.shram import SPLIT_DEPTH
from workers.npu.workload import Block, Workload
from workers.pipeline.cascade.blocks import (
    KERNEL_COMMAND_BYTES,
    TALLEST_STRIPE,
    BlockRecords,
    clipped,
    planned_cycles,
    signature_of,
)
from workers.pipeline.cascade.weights import WeightProfiles, expected_bytes, shared_streams
from workers.pipeline.ir.parts import Part, Program

Sites = tuple[Site, Site, Site]
_SLICE_COMMAND_BYTES = 64
_SLICE_DEPTHS = (16, 32, 48, 64, 96, 128, 256, 512)
_MOST_SLICES = 128


class Portion(NamedTuple):
    """A kernel that is cut from a Part."""

    rows: int
    depth: int
    buffered: bool  # whether its weights come from a copy in fast memory


class Price(NamedTuple):
    cycles: float
    constants_port: float  # the cycles for which it keeps that port from prefetching


class Prices:
    """Of all the pieces of one layer, with its tensors in one placement."""

    def __init__(
        self, pieces: list[Portion], blocks: Block, cycles: Numbers, port: Numbers, system: System
    ) -> None:
        self._rows = {piece: row for row, piece in enumerate(pieces)}
        self._blocks, self._cycles, self._system = blocks, cycles, system
        best = np.arange(len(pieces)), cycles.argmin(axis=1)
        self.of = dict(zip(pieces, map(Price, cycles[best].tolist(), port[best].tolist()), strict=True))
        self._chosen: dict[tuple[Portion, int | None], Shape] = {}

    def block(self, piece: Portion, depth: int | None = None) -> Shape:
        """The best block, or the best of that depth: stripes that share weights must agree on it."""
        if (piece, depth) not in self._chosen:
            cycles = self._cycles[self._rows[piece]]
            index = (
                cycles if depth is None else np.where(self._blocks.depth == depth, cycles, np.inf)
            ).argmin()
            block = clipped(Block(*(axis[index] for axis in self._blocks)), piece.rows, self._system)
            self._chosen[piece, depth] = Shape(*map(int, block))
        return self._chosen[piece, depth]


class Pricer:
    def __init__(
        self, program: Program, system: System, records: BlockRecords, profiles: WeightProfiles
    ) -> None:
        self.program, self.system = program, system
        self._records, self.profiles = records, profiles
        self.shared = shared_streams(program)
        self._layers: dict[Part, int] = {}
        self._numbers: dict[tuple[object, ...], int] = {}
        self._prices: dict[tuple[int, Sites], Prices] = {}

    def prices(self, part: Part, sites: Sites) -> Prices:
        if part not in self._layers:
            lengths = tuple(span.length for span in part.streams)
            key = (
                signature_of(part.kernel, self.system),
                lengths,
                part.quantum,
                tuple(self.slice_depths(part)),
            )
            self._layers[part] = self._numbers.setdefault(
                (*key, part.streams in self.shared), len(self._numbers)
            )
        placed = self._layers[part], sites
        if placed not in self._prices:
            self._prices[placed] = self._price(part, signature_of(part.kernel, self.system), sites)
        return self._prices[placed]

    def can_buffer(self, part: Part) -> bool:
        return self.system.buffers_weights and bool(part.kernel.weights)

    def slice_depths(self, part: Part) -> list[int]:
        if part.number not in self.profiles:
            return []
        depth = part.kernel.shape.depth
        return [each for each in _SLICE_DEPTHS if each < depth <= each * _MOST_SLICES]

    def slice_bytes(self, part: Part, depth: int) -> list[int]:
        """The room for each slice of that many channels."""
        total = part.kernel.shape.depth
        return [
            expected_bytes(part, front, min(front + depth, total), self.profiles)
            for front in range(0, total, depth)
        ]

    def _price(self, part: Part, layer: Workload, sites: Sites) -> Prices:
        heights = [*range(1, min(part.rows, TALLEST_STRIPE + 1) if part.can_stripe else 1), part.rows]
        sources = (False, True) if self.can_buffer(part) else (False,)
        pieces = [Portion(rows, layer.depth, buffered) for rows in heights for buffered in sources]
        pieces += [Portion(part.rows, depth, True) for depth in self.slice_depths(part)]
        rows, depths, buffered = np.array(pieces).T[:, :, None]
        blocks = Block(*np.array(self._records[layer]).T)

        port = np.where(
            buffered, self.system.port_of(self.system.fast_region), self.system.port_of(CONSTANTS)
        )
        size = sum(span.length for span in part.streams) * depths / layer.depth
        sliced = depths < layer.depth
        work = layer._replace(height=rows, depth=depths)
        commands = np.where(sliced, _SLICE_COMMAND_BYTES, KERNEL_COMMAND_BYTES)
        cycles, busy = planned_cycles(
            work, blocks, sites, Streams(size, port, 0, port), commands, self.system
        )
        allowed = ~sliced | ((blocks.depth <= depths) & (blocks.depth % SPLIT_DEPTH == 0))
        if part.streams in self.shared:
            # Every user must read the same encoding, wherever its tensors lie.
            nearest = blocks.depth[np.abs(blocks.depth - part.kernel.block.depth).argmin()]
            allowed = allowed & (blocks.depth == nearest)
        return Prices(pieces, blocks, np.where(allowed, cycles, np.inf), busy, self.system)
