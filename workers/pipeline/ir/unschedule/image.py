"""An Image with any schedule to a lowering, which `lift` takes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import msgspec

from workers.npu.accelerators import Accelerator, Shape
from workers.npu.commands import ARENA, CONSTANTS, INTERNAL, Dma, DmaSide, FeatureMap, Kernel, Span
from workers.npu.emit.ranges import bounds, ranges_of
from workers.npu.families import family_of
from workers.npu.payload import pack_payload
from workers.npu.rounding import round_up
from workers.pipeline.graph.model import Operator, Tensor
from workers.pipeline.image import Image, Stream
from workers.pipeline.ir.buffers import ALIGNMENT, untiled
from workers.pipeline.ir.constants import Constants
from workers.pipeline.ir.lift_commands import CannotLiftError
from workers.pipeline.ir.parts import dma_operands, views_of, with_dma_operands, with_views
from workers.pipeline.ir.unschedule.fragments import CONSTANT_FRAGMENT, Fragment, Location
from workers.pipeline.ir.unschedule.kernels import SliceJoiner, unchained
from workers.pipeline.ir.unschedule.merge import merged
from workers.pipeline.ir.unschedule.trace import trace
from workers.pipeline.ir.unschedule.work import Work


class Unscheduled(NamedTuple):
    image: Image
    extents: list[tuple[int, int]]  # where each tensor starts and ends in the arena
    origins: list[tuple[int, int, int] | None]  # of the original's kernels; None for one that only stages
    added: list[int]  # the kernels that copy tiles together, which the original has no part of


def unschedule(image: Image) -> Unscheduled:
    """Raises `CannotLiftError` or `NpuError`. Trust the result only after the schedule check."""
    accelerator = next(iter(image.streams.values())).payload.accelerator
    traced = trace(image)
    layers = {
        operator: [each for layer in merged(works) for each in unchained(layer)]
        for operator, works in traced.works.items()
    }
    works = [work for each in layers.values() for work in each]
    scratches = {stream.scratch for stream in image.streams.values()}
    places = {
        tensor: traced.places.get(tensor) or Location(Fragment(0, 0, 0), 0)
        for tensor in image.offsets
        if tensor not in scratches
    }
    constants = Constants(bytes(traced.constants))
    layout = _Layout(works, places, constants, accelerator)
    joiner = SliceJoiner(bytes(traced.constants), constants, accelerator)
    commands = {
        operator: [each for work in own for each in _commands(work, layout, joiner)]
        for operator, own in layers.items()
    }
    offsets = {tensor: layout.offset(place) for tensor, place in places.items()}
    lowering = with_commands(image, commands, bytes(constants.data), offsets, layout.size)
    kernels = [work for work in works if work.kernels]
    origins = {
        each.number: (n, each.row, each.channel) for n, work in enumerate(kernels) for each in work.members
    }
    added = [number for number, work in enumerate(kernels) if not work.members]
    return Unscheduled(lowering, layout.extents, [*map(origins.get, range(len(image.kernels)))], added)


def with_commands(
    image: Image,
    commands: dict[Operator, list[Kernel | Dma]],
    constants: bytes,
    offsets: dict[Tensor, int],
    arena_bytes: int,
) -> Image:
    """The Image with other streams, which share those constants and see all of the arena."""
    scratches = {each.scratch: replace(each.scratch, shape=(arena_bytes,)) for each in image.streams.values()}
    streams = {}
    for operator, stream in image.streams.items():
        try:
            words = family_of(stream.payload.accelerator).emit(commands[operator])
        except ValueError as error:
            raise CannotLiftError(f"one of its layers cannot run whole: {error}") from None
        payload = pack_payload(msgspec.structs.replace(stream.payload, commands=words))
        streams[operator] = Stream(payload, constants, scratches[stream.scratch], stream.cache)
    return replace(image, streams=streams, offsets=offsets | dict.fromkeys(scratches.values(), 0))


class _Layout:
    """The tensors end to end, each aligned as it was."""

    def __init__(
        self,
        works: list[Work],
        places: dict[Tensor, Location],
        constants: Constants,
        accelerator: Accelerator,
    ) -> None:
        self.constants, self._accelerator = constants, accelerator
        self._spans: dict[Fragment, tuple[int, int]] = {}
        self._pitches: dict[Fragment, int] = {}
        for tensor, place in places.items():
            self._cover(place, 0, max(tensor.nbytes, 1))
        for work in works:
            operands = [*work.inputs, *filter(None, [work.output])]
            if work.dma:
                for place, span in zip(operands, self._reaches(work.dma), strict=True):
                    self._cover(place, span.address, span.end)
                continue
            for place, view in zip(operands, views_of(work.kernels), strict=False):
                span = bounds(untiled(view, view.shape, 0))
                self._cover(place, span.address, span.end)
                if view.bricked:
                    self._pitches[place.root().fragment] = view.stride_y
        self._spans.pop(CONSTANT_FRAGMENT, None)
        self._bases: dict[Fragment, int] = {}
        self.extents: list[tuple[int, int]] = []
        self.size = 0
        for fragment, (start, stop) in self._spans.items():
            start -= (fragment.address + start) % ALIGNMENT
            length = round_up(stop - start, 1 if fragment.exposed else max(self._pitches.get(fragment, 1), 1))
            self._bases[fragment] = self.size - start
            self.extents.append((self.size, self.size + length))
            self.size += round_up(length, ALIGNMENT)

    def offset(self, place: Location) -> int:
        fragment, offset = place.root()
        return self._bases[fragment] + offset

    def view(self, view: FeatureMap, place: Location) -> FeatureMap:
        region, address = self._operand(place, bounds(untiled(view, view.shape, 0)))
        return msgspec.structs.replace(untiled(view, view.shape, address), region=region)

    def dma(self, dma: Dma, operands: list[Location]) -> Dma:
        return with_dma_operands(dma, list(map(self._operand, operands, self._reaches(dma))))

    def _operand(self, place: Location, reach: Span) -> tuple[int, int]:
        """Its region and address. `reach` counts from the place."""
        if place.fragment is not CONSTANT_FRAGMENT:
            return ARENA, self.offset(place)
        span = Span(CONSTANTS, place.offset + reach.address, reach.length)
        return CONSTANTS, self.constants.carry_over(span).address - reach.address

    def _reaches(self, dma: Dma) -> list[Span]:
        at_zero = with_dma_operands(dma, [(ARENA, 0)] * len(dma_operands(dma)))
        reads, writes = ranges_of(at_zero, self._accelerator)
        return reads + writes

    def _cover(self, place: Location, start: int, stop: int) -> None:
        fragment, offset = place.root()
        low, high = self._spans.get(fragment, (offset + start, offset + stop))
        self._spans[fragment] = min(low, offset + start), max(high, offset + stop)


def _commands(work: Work, layout: _Layout, joiner: SliceJoiner) -> Iterator[Kernel | Dma]:
    if work.dma:
        assert work.output
        yield layout.dma(work.dma, [*work.inputs, work.output])
        return
    (kernel,), (table,) = work.kernels, work.tables
    if table and kernel.table:
        source = layout.constants.carry_over(table)
        yield Dma(
            0, DmaSide(CONSTANTS, source.address), DmaSide(INTERNAL, kernel.table.address), table.length
        )
    views = [layout.view(*each) for each in zip(kernel.inputs, work.inputs, strict=True)]
    output = layout.view(kernel.ofm, work.output) if work.output else kernel.ofm
    kernel = joiner.whole(with_views([kernel], [*views, output])[0], work.slices)
    if kernel.shram and kernel.shape.height > 1 == work.slices[0].kernel.shape.height:
        # A stripe of one row needs fewer accumulators, so its block may not fit the whole layer.
        kernel = msgspec.structs.replace(kernel, block=Shape(*kernel.micro_block[:2], kernel.block.depth))
    yield msgspec.structs.replace(kernel, blockdep=0)
