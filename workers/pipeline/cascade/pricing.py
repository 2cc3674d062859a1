"""What a Part costs at each stripe height and placement of its weights, with the best block of its record."""

from collections.abc import Collection
from copy import copy
from typing import NamedTuple

import numpy as np

from workers.npu.accelerators import Shape
from workers.npu.commands import CONSTANTS, Span
from workers.npu.cost.channels import dma_cycles
from workers.npu.cost.kernels import Cost, Site, Streams
from workers.npu.cost.system import System
from workers.npu.families import Family, family_of
from workers.npu.rounding import Numbers
from workers.npu.workload import SPLIT_DEPTH, Block, Workload
from workers.pipeline.cascade.blocks import (
    BlockRecords,
    planned_cycles,
    signature_of,
)
from workers.pipeline.cascade.options import DEFAULT_SEARCH, SearchOptions
from workers.pipeline.cascade.storage import TensorStorage, sites_of
from workers.pipeline.cascade.weights import (
    WeightProfiles,
    channel_slices,
    expected_bytes,
    shared_streams,
    slice_unit,
)
from workers.pipeline.ir.box import Range
from workers.pipeline.ir.chains import chains_of
from workers.pipeline.ir.parts import Part
from workers.pipeline.ir.program import Program

Sites = tuple[Site, Site, Site]
_LONG_COPY = 1 << 20


class Portion(NamedTuple):
    """The size of a kernel that is cut from a Part, which is all that its price depends on."""

    rows: int
    depth: int
    buffered: bool  # whether its weights come from a copy in fast memory


class Price(NamedTuple):
    cycles: float
    constants_port: float  # the cycles for which it keeps that port from prefetching


class Prices:
    """The prices of all the portions of one layer, with its tensors in one placement."""

    def __init__(
        self,
        portions: list[Portion],
        blocks: Block,
        cycles: Numbers,
        port: Numbers,
        layer: Workload,
        family: Family,
    ) -> None:
        self._rows = {portion: row for row, portion in enumerate(portions)}
        self._blocks, self._cycles, self._layer, self._family = blocks, cycles, layer, family
        best = np.arange(len(portions)), cycles.argmin(axis=1)
        self.of = dict(zip(portions, map(Price, cycles[best].tolist(), port[best].tolist()), strict=True))
        self._chosen: dict[tuple[Portion, int | None], Shape] = {}

    def block(self, portion: Portion, depth: int | None = None) -> Shape:
        """The best block, or the best of that depth: stripes that share weights must agree on it."""
        if (portion, depth) not in self._chosen:
            cycles = self._cycles[self._rows[portion]]
            index = (
                cycles if depth is None else np.where(self._blocks.depth == depth, cycles, np.inf)
            ).argmin()
            block = self._family.clipped(
                Block(*(axis[index] for axis in self._blocks)), portion.rows, self._layer
            )
            self._chosen[portion, depth] = Shape(*map(int, block))
        return self._chosen[portion, depth]


class Pricer:
    """Prices the Parts of one program on one system. Every stage of the search is handed one."""

    def __init__(
        self,
        program: Program,
        system: System,
        records: BlockRecords,
        profiles: WeightProfiles,
        options: SearchOptions = DEFAULT_SEARCH,
    ) -> None:
        self.program, self.system, self.options = program, system, options
        self._records, self._profiles = records, profiles
        self.chains = chains_of(program)
        self.dma_rate = _LONG_COPY / dma_cycles(_LONG_COPY, CONSTANTS, system)  # bytes of constants a cycle
        self._unchained = {
            part.number: part for part in program.parts()
        }  # a chain takes its first one's blocks
        self._shared = shared_streams(program)
        self._resident: Collection[tuple[Span, ...]] = ()
        self._layers: dict[Part, int] = {}
        self._numbers: dict[tuple[object, ...], int] = {}
        self._prices: dict[tuple[int, Sites], Prices] = {}
        self._slice_bytes: dict[tuple[Part, int], list[int]] = {}
        self.step_costs: dict[tuple[object, ...], Cost] = {}  # proposals share most of their steps

    def with_resident(self, streams: Collection[tuple[Span, ...]]) -> "Pricer":
        """A pricer for which those weights are always in fast memory."""
        other = copy(self)
        other._resident, other._layers = streams, {}
        return other

    def prices(self, part: Part, storage: list[TensorStorage]) -> Prices:
        sites = sites_of(part, storage, self.program, self.system)
        if part not in self._layers:
            lengths = tuple(span.length for span in part.streams)
            key = (
                signature_of(part.kernels, self.system),
                lengths,
                part.quantum,
                tuple(self.slice_depths(part)),
            )
            self._layers[part] = self._numbers.setdefault(
                (*key, part.streams in self._shared, part.streams in self._resident), len(self._numbers)
            )
        placed = self._layers[part], sites
        if placed not in self._prices:
            self._prices[placed] = self._price(part, signature_of(part.kernels, self.system), sites)
        return self._prices[placed]

    def can_buffer(self, part: Part) -> bool:
        return (
            self.system.buffers_weights and bool(part.kernel.weights) and part.streams not in self._resident
        )

    def slice_depths(self, part: Part) -> list[int]:
        if part.number not in self._profiles or not part.kernel.weights:
            return []
        depths = (each for each in self.options.slice_depths if each % slice_unit(part) == 0)
        return [each for each in depths if each < part.depth <= each * self.options.most_slices]

    def slice_bytes(self, part: Part, depth: int) -> list[int]:
        """The room for each slice of that many channels."""
        if (part, depth) not in self._slice_bytes:
            self._slice_bytes[part, depth] = [
                self.expected_bytes(part, each) for each in channel_slices(part, depth)
            ]
        return self._slice_bytes[part, depth]

    def expected_bytes(self, part: Part, channels: Range) -> int:
        return expected_bytes(part, channels, self._profiles, self.options)

    def holds_weights(self, part: Part, prices: Prices, height: int) -> list[bool]:
        """Whether stripes of that height keep the Part's weights in fast memory, at each hold threshold."""
        if not self.can_buffer(part):
            return [False] * len(self.options.hold_thresholds)
        direct, buffered = (prices.of[Portion(height, part.depth, each)] for each in (False, True))
        saved = (direct.cycles - buffered.cycles) * part.rows / height
        copying = self.slice_bytes(part, part.depth)[0] / self.dma_rate
        return [saved > threshold * copying for threshold in self.options.hold_thresholds]

    def _price(self, part: Part, layer: Workload, sites: Sites) -> Prices:
        grains = range(0, self.options.tallest_stripe * part.grain + 1, part.grain) if part.can_stripe else ()
        stripes = {each + rest for each in grains for rest in (0, part.rows % part.grain)}
        heights = [*sorted(each for each in stripes if 0 < each < part.rows), part.rows]
        sources = (False, True) if self.can_buffer(part) else (False,)
        portions = [Portion(rows, layer.depth, buffered) for rows in heights for buffered in sources]
        portions += [Portion(part.rows, depth, True) for depth in self.slice_depths(part)]
        rows, depths, buffered = np.array(portions).T[:, :, None]
        blocks = Block(
            *np.array(self._records[signature_of(self._unchained[part.number].kernels, self.system)]).T
        )

        buffered = buffered | (part.streams in self._resident)
        port = np.where(
            buffered, self.system.port_of(self.system.fast_region), self.system.port_of(CONSTANTS)
        )
        size = sum(span.length for span in part.streams) * depths / layer.depth
        sliced = depths < layer.depth
        work = layer._replace(height=rows, depth=depths)
        commands = np.where(sliced, self.options.slice_command_bytes, self.options.kernel_command_bytes)
        cycles, busy = planned_cycles(
            work, blocks, sites, Streams(size, port, 0, port), commands, self.system, self.options
        )
        allowed = ~sliced | ((blocks.depth <= depths) & (blocks.depth % SPLIT_DEPTH == 0))
        if part.streams in self._shared:
            # Every user must read the same encoding, wherever its tensors lie.
            nearest = blocks.depth[np.abs(blocks.depth - part.kernel.block.depth).argmin()]
            allowed = allowed & (blocks.depth == nearest)
        return Prices(
            portions,
            blocks,
            np.where(allowed, cycles, np.inf),
            busy,
            layer,
            family_of(self.system.accelerator),
        )
