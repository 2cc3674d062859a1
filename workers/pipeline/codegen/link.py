"""The kernels and DMAs of each stream, over a constants region that is built anew."""

from itertools import accumulate

from msgspec.structs import replace

from workers.npu.commands import CONSTANTS, INTERNAL, Dma, DmaSide, FeatureMap, Kernel, Span
from workers.npu.emit.ranges import bounds
from workers.pipeline.cascade.schedule import Schedule
from workers.pipeline.cascade.steps import Step
from workers.pipeline.cascade.transfers.playback import Load
from workers.pipeline.cascade.transfers.tables import TableLoad
from workers.pipeline.ir.buffers import ALIGNMENT
from workers.pipeline.ir.parts import CONSTANT, Barrier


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


class Linker:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._fast_region = schedule, schedule.fast_region
        self.constants = Constants(schedule.program.constants)
        self._slices = {piece: self.constants.add(each.data) for piece, each in schedule.weights.items()}
        self._shifts: dict[FeatureMap, int] = {}

    def streams(self) -> list[list[Kernel | Dma]]:
        streams: list[list[Kernel | Dma]] = []
        serving: dict[int, list[Load]] = {}
        for position, step in enumerate(self._schedule.steps):
            if isinstance(step, Barrier):
                streams += [[]] if step.starts_stream else []
                continue
            for load in self._schedule.transfers.before.get(position, ()):
                streams[-1].append(self._dma(load))
                for user in load.steps:
                    serving.setdefault(user, []).append(load)
            streams[-1].append(
                self._linked(self._schedule.kernels[position], step, serving.pop(position, []))
            )
        return streams

    def _dma(self, load: Load) -> Dma:
        if isinstance(load, TableLoad):
            source = self.constants.carry_over(load.source)
            return Dma(0, DmaSide(CONSTANTS, source.address), DmaSide(INTERNAL, load.address), source.length)
        return Dma(
            0,
            DmaSide(CONSTANTS, self._slices[load.piece]),
            DmaSide(self._fast_region, load.address),
            load.size,
        )

    def _linked(self, kernel: Kernel, step: Step, loads: list[Load]) -> Kernel:
        copy = None
        for load in loads:
            if isinstance(load, TableLoad):
                activation = replace(
                    kernel.arithmetic.activation, table=Span(INTERNAL, load.address, load.source.length)
                )
                kernel = replace(kernel, arithmetic=replace(kernel.arithmetic, activation=activation))
            else:
                copy = self._fast_region, load.address
        if step.weights:
            region, address = copy or (CONSTANTS, self._slices[step.weights])
            scales, weights = self._schedule.weights[step.weights]
            lengths = [len(stream) for stream in scales + weights]
            spans = [
                Span(region, *each)
                for each in zip(accumulate(lengths, initial=address), lengths, strict=False)
            ]
            kernel = replace(kernel, scales=tuple(spans[: len(scales)]), weights=tuple(spans[len(scales) :]))
        if step.part.scales_apart or not step.weights:
            kernel = replace(kernel, scales=tuple(map(self.constants.carry_over, step.part.kernel.scales)))
        for name, tensor, whole in zip(
            ("ifm", "ifm2"), step.part.tensors[:-1], step.part.views, strict=False
        ):
            if tensor == CONSTANT:
                kernel = replace(kernel, **{name: self._relocated(getattr(kernel, name), whole)})
        return kernel

    def _relocated(self, stripe: FeatureMap, whole: FeatureMap) -> FeatureMap:
        if whole not in self._shifts:
            span = bounds(whole)
            self._shifts[whole] = self.constants.carry_over(span).address - span.address
        return replace(stripe, bases=(stripe.bases[0] + self._shifts[whole], 0, 0, 0))
