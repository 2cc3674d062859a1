"""Builds that compete in a tune, Vela's and ours, all judged by one cost model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

from farm.spec.build import Bound, Footprint, Layer, Repair, Scheduler
from farm.spec.options import VelaOptions
from farm.spec.target import Target
from workers.npu.cost.kernels import Cost
from workers.npu.cost.stream import Estimate, estimate_streams
from workers.npu.workload import mac_count
from workers.pipeline.cascade.front import Front
from workers.pipeline.cascade.pricing import Pricer
from workers.pipeline.cascade.schedule import quickest_schedule
from workers.pipeline.cascade.steps import Step
from workers.pipeline.codegen.generate import generate
from workers.pipeline.formats.images import read_image
from workers.pipeline.image import Image
from workers.pipeline.legalize.prepare import Prepared, VelaBuild, compile_keeping_input, compile_prepared
from workers.pipeline.repair.streams import mend_streams
from workers.pipeline.tune.lowering import Lowered
from workers.pipeline.tune.shortlist import Order
from workers.pipeline.tune.system import can_reschedule, system_of
from workers.pipeline.vela.options import flags_of
from workers.pipeline.verify.schedule import Origin


class Score(Struct, frozen=True):
    """All that selection looks at."""

    scheduled_by: Scheduler
    label: str
    footprint: Footprint
    cycles: int
    cycles_range: tuple[int, int]  # over the values that the cost model can only guess


class Candidate(Struct, frozen=True):
    score: Score
    file: bytes
    layers: tuple[Layer, ...]
    notes: tuple[str, ...]
    origins: tuple[Origin, ...] | None = None
    repairs: tuple[Repair, ...] = ()  # of its command streams

    @property
    def image(self) -> Image:
        return read_image(self.file)


class _Context(NamedTuple):
    """Of one kernel."""

    source: int
    sram_bytes: int
    cascade: int | None


def farm_candidate(lowered: Lowered, front: Front, order: Order, pricer: Pricer, target: Target) -> Candidate:
    proposals = [front.proposals[each] for each in order.proposals]
    schedule = quickest_schedule(proposals, order.capacities, pricer)
    generated = generate(lowered.build.image, schedule)
    file = generated.container.write(generated)
    image = read_image(file)  # what is judged is the file
    steps = [step for step in schedule.steps if isinstance(step, Step)]
    contexts = [
        _Context(step.part.source, used, step.cascade)
        for step, used in zip(schedule.steps, schedule.fast_bytes, strict=True)
        if isinstance(step, Step)
    ]
    estimate, layers = _judged(image, contexts, lowered.prepared, target)
    score = Score("farm", "", image.footprint(target), estimate.cycles, estimate.cycles_range)
    origins = tuple(Origin(step.part.number, step.box.rows.start, step.box.channels.start) for step in steps)
    return Candidate(score, file, layers, lowered.build.notes, origins)


def vela_candidate(
    prepared: Prepared, target: Target, options: VelaOptions, keep_input: bool = False
) -> Candidate:
    build = (
        compile_keeping_input(prepared, target, options)
        if keep_input
        else compile_prepared(prepared, target, options)
    )
    file, mends = mend_streams(build.image) or (build.file, [])
    image = read_image(file)
    cycles, cycles_range, layers = build.cycles, (build.cycles, build.cycles), build.layers
    if can_reschedule(target):
        estimate, layers = _judged(image, list(_vela_contexts(build, prepared)), prepared, target)
        cycles, cycles_range = estimate.cycles, estimate.cycles_range
    score = Score("vela", flags_of(options), image.footprint(target), cycles, cycles_range)
    return Candidate(score, file, layers, (*build.notes, *mends), repairs=(Repair("stream"),) * bool(mends))


def _vela_contexts(build: VelaBuild, prepared: Prepared) -> Iterator[_Context]:
    layers = {(layer.subgraph, layer.index): layer for layer in build.layers}
    for source in build.kernel_sources():
        layer = layers.get((prepared.placements[source].subgraph, prepared.placements[source].index))
        yield _Context(source, layer.sram_bytes, layer.cascade) if layer else _Context(source, 0, None)


def _judged(
    image: Image, contexts: Sequence[_Context], prepared: Prepared, target: Target
) -> tuple[Estimate, tuple[Layer, ...]]:
    """A kernel's cycles run from the end of the one before, so they include any wait for its weights."""
    estimate = estimate_streams([stream.commands for stream in image.streams.values()], system_of(target))
    ends = [0, *map(round, estimate.kernel_ends[:-1]), estimate.cycles]
    cycles = [end - start for start, end in pairwise(ends)]
    by_source = defaultdict(list)
    for number, context in enumerate(contexts):
        by_source[context.source].append(number)
    layers = []
    for source, numbers in sorted(by_source.items()):
        placement, slowest = prepared.placements[source], max(numbers, key=cycles.__getitem__)
        total = sum(cycles[number] for number in numbers)
        height, width, depth = image.kernels[slowest].block
        layers.append(
            Layer(
                placement.subgraph,
                placement.index,
                placement.operator,
                placement.name,
                *prepared.shapes[source],
                macs=sum(mac_count(image.kernels[number]) for number in numbers),
                cycles=total,
                sram_bytes=max(contexts[number].sram_bytes for number in numbers),
                bound=_bound([estimate.kernel_costs[number] for number in numbers], total, target),
                block=(height, width, depth),
                cascade=contexts[slowest].cascade,
            )
        )
    return estimate, tuple(layers)


def _bound(costs: Sequence[Cost], cycles: int, target: Target) -> Bound:
    total = Cost(*map(sum, zip(*costs, strict=True)))
    memories: list[Bound] = ["sram" if memory.kind == "Sram" else "flash" for memory in target.ports]
    limits: list[tuple[float, Bound]] = [
        (total.macs, "macs"),
        (total.output, "output"),
        (total.port0, memories[0]),
        (total.port1, memories[1]),
        (cycles - total.body - total.head - total.tail, memories[target.const_port]),  # waiting for DMAs
    ]
    return max(limits)[1]
