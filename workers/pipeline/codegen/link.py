"""The kernels and DMAs of each stream, over a constants region that is built anew."""

from itertools import accumulate

from msgspec.structs import replace

from workers.npu.commands import CONSTANTS, INTERNAL, Dma, DmaSide, FeatureMap, Kernel, Span
from workers.npu.emit.ranges import bounds
from workers.pipeline.cascade.schedule import Schedule, aligned
from workers.pipeline.cascade.steps import Step
from workers.pipeline.cascade.transfers.playback import Load
from workers.pipeline.cascade.transfers.tables import TableLoad
from workers.pipeline.cascade.weights import WeightSlice
from workers.pipeline.ir.buffers import ALIGNMENT
from workers.pipeline.ir.constants import Constants
from workers.pipeline.ir.parts import (
    CONSTANT,
    Barrier,
    Copy,
    dma_operands,
    views_of,
    with_dma_operands,
    with_views,
)


class Linker:
    def __init__(self, schedule: Schedule, shares_constants: bool) -> None:
        self._schedule, self._fast_region = schedule, schedule.fast_region
        self._shares_constants = shares_constants
        self.constants = Constants(schedule.program.constants)  # of the stream that is being linked
        self.regions: list[Constants] = []  # of each stream so far
        self._shifts: dict[FeatureMap, tuple[int, int]] = {}  # a region, and a distance

    def streams(self) -> list[list[Kernel | Dma]]:
        streams: list[list[Kernel | Dma]] = []
        serving: dict[int, list[Load]] = {}
        for position, step in enumerate(self._schedule.steps):
            if isinstance(step, Barrier):
                if step.starts_stream:
                    streams.append([])
                    self._start_stream()
                continue
            for load in self._schedule.transfers.before.get(position, ()):
                streams[-1].append(self._dma(load))
                for user in load.steps:
                    serving.setdefault(user, []).append(load)
            if isinstance(step, Copy):
                streams[-1].append(self._linked_copy(self._schedule.copies[position], step))
            else:
                streams[-1] += self._linked(self._schedule.kernels[position], step, serving.pop(position, []))
        return streams

    def _start_stream(self) -> None:
        if not self._shares_constants:
            self.constants, self._shifts = Constants(self._schedule.program.constants), {}
        self.regions.append(self.constants)

    def _slice_address(self, piece: WeightSlice) -> int:
        return self.constants.add(self._schedule.weights[piece].data)

    def _constant(self, span: Span) -> Span:
        """Where a span of the lowering's constants now lies."""
        address = self._schedule.resident_constants.get(aligned(span))
        if address is None:
            return self.constants.carry_over(span)
        return Span(self._fast_region, address + span.address % ALIGNMENT, span.length)

    def _dma(self, load: Load) -> Dma:
        if isinstance(load, TableLoad):
            source = self._constant(load.source)
            return Dma(
                0, DmaSide(source.region, source.address), DmaSide(INTERNAL, load.address), source.length
            )
        return Dma(
            0,
            DmaSide(CONSTANTS, self._slice_address(load.piece)),
            DmaSide(self._fast_region, load.address),
            load.size,
        )

    def _linked_copy(self, dma: Dma, copy: Copy) -> Dma:
        operands = [
            self._constant(Span(*operand, length))[:2] if tensor == CONSTANT else operand
            for tensor, operand, length in zip(copy.tensors, dma_operands(dma), copy.lengths, strict=True)
        ]
        return with_dma_operands(dma, operands)

    def _linked(self, chain: list[Kernel], step: Step, loads: list[Load]) -> list[Kernel]:
        part, copy = step.part, None
        for load in loads:
            if isinstance(load, TableLoad):
                chain = [
                    _with_table(kernel, Span(INTERNAL, load.address, load.source.length)) for kernel in chain
                ]
            else:
                copy = self._fast_region, load.address
        first = chain[0]
        if step.weights:
            if step.weights in self._schedule.resident:
                copy = self._fast_region, self._schedule.resident[step.weights]
            region, address = copy or (CONSTANTS, self._slice_address(step.weights))
            scales, weights = self._schedule.weights[step.weights]
            lengths = [len(stream) for stream in scales + weights]
            spans = [
                Span(region, *each)
                for each in zip(accumulate(lengths, initial=address), lengths, strict=False)
            ]
            first = replace(first, scales=tuple(spans[: len(scales)]), weights=tuple(spans[len(scales) :]))
        if part.scales_apart or not step.weights:
            first = replace(first, scales=tuple(map(self._constant, part.kernel.scales)))
        *inputs, output = views_of(chain)
        inputs = [
            self._relocated(view, whole) if tensor == CONSTANT else view
            for view, tensor, whole in zip(inputs, part.tensors, part.views, strict=False)
        ]
        return with_views([first, *chain[1:]], [*inputs, output])

    def _relocated(self, stripe: FeatureMap, whole: FeatureMap) -> FeatureMap:
        if whole not in self._shifts:
            span = bounds(whole)
            region, address, _ = self._constant(span)
            self._shifts[whole] = region, address - span.address
        region, shift = self._shifts[whole]
        return replace(stripe, region=region, bases=(stripe.bases[0] + shift, 0, 0, 0))


def _with_table(kernel: Kernel, table: Span) -> Kernel:
    if not kernel.table:
        return kernel
    activation = replace(kernel.arithmetic.activation, table=table)
    return replace(kernel, arithmetic=replace(kernel.arithmetic, activation=activation))
