"""Builds that compete in a tune, Vela's and ours, all judged by one cost model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from farm.spec.build import Bound, Footprint, Layer, Repair, Scheduler
from farm.spec.options import VelaOptions
from farm.spec.target import Target
from workers.npu.commands import Kernel
from workers.npu.cost.kernels import Cost
from workers.npu.cost.stream import Estimate, estimate_streams
from workers.npu.workload import mac_count
from workers.pipeline.cascade.front import Front
from workers.pipeline.cascade.pricing import Pricer
from workers.pipeline.cascade.schedule import quickest_schedule
from workers.pipeline.cascade.steps import Step
from workers.pipeline.codegen.generate import generate
from workers.pipeline.execute.program import load_program
from workers.pipeline.formats.tflite.compiled import footprint
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.legalize.prepare import Prepared, VelaBuild, compile_prepared
from workers.pipeline.tune.lowering import Lowered
from workers.pipeline.tune.shortlist import Order
from workers.pipeline.tune.system import can_reschedule, system_of
from workers.pipeline.vela.options import flags_of
from workers.pipeline.vela.stream_mending import mend_streams
from workers.pipeline.verify.schedule import Origin

_WORD = 4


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


class _Context(NamedTuple):
    """Of one kernel."""

    source: int
    sram_bytes: int
    cascade: int | None


def farm_candidate(lowered: Lowered, front: Front, order: Order, pricer: Pricer, target: Target) -> Candidate:
    proposals = [front.proposals[each] for each in order.proposals]
    schedule = quickest_schedule(proposals, order.capacities, pricer)
    file = generate(lowered.build.file, schedule)
    steps = [step for step in schedule.steps if isinstance(step, Step)]
    contexts = [
        _Context(step.part.source, used, step.cascade)
        for step, used in zip(schedule.steps, schedule.fast_bytes, strict=True)
        if isinstance(step, Step)
    ]
    estimate, layers = _judged(file, contexts, lowered.prepared, target)
    score = Score("farm", "", footprint(file, target), estimate.cycles, estimate.cycles_range)
    origins = tuple(Origin(step.part.number, step.box.rows.start, step.box.channels.start) for step in steps)
    return Candidate(score, file, layers, lowered.build.notes, origins)


def vela_candidate(
    prepared: Prepared, target: Target, options: VelaOptions, keep_input: bool = False
) -> Candidate:
    build = (
        _keeping_input(prepared, target, options)
        if keep_input
        else compile_prepared(prepared, target, options)
    )
    file, mends = mend_streams(build.file)
    cycles, cycles_range, layers = build.cycles, (build.cycles, build.cycles), build.layers
    if can_reschedule(target):
        estimate, layers = _judged(file, list(_vela_contexts(build, prepared)), prepared, target)
        cycles, cycles_range = estimate.cycles, estimate.cycles_range
    score = Score("vela", flags_of(options), footprint(file, target), cycles, cycles_range)
    return Candidate(score, file, layers, (*build.notes, *mends), repairs=(Repair("stream"),) * bool(mends))


def _keeping_input(prepared: Prepared, target: Target, options: VelaOptions) -> VelaBuild:
    """Vela has no option for it, but leaves outputs intact: so the inputs are outputs while it compiles."""
    model = read_model(prepared.model)
    outputs = len(model.main.outputs)
    model.main.outputs += [tensor for tensor in model.main.inputs if tensor not in model.main.outputs]
    build = compile_prepared(replace(prepared, model=write_model(model)), target, options)
    compiled = read_model(build.file)
    del compiled.main.outputs[outputs:]
    return replace(build, file=write_model(compiled))


def _vela_contexts(build: VelaBuild, prepared: Prepared) -> Iterator[_Context]:
    layers = {(layer.subgraph, layer.index): layer for layer in build.layers}
    for number, stream in enumerate(load_program(build.file).streams.values()):
        for kernel in (command for command in stream.commands if isinstance(command, Kernel)):
            source = build.source_of(number, kernel.offset * _WORD)
            layer = layers.get((prepared.placements[source].subgraph, prepared.placements[source].index))
            yield _Context(source, layer.sram_bytes, layer.cascade) if layer else _Context(source, 0, None)


def _judged(
    file: bytes, contexts: Sequence[_Context], prepared: Prepared, target: Target
) -> tuple[Estimate, tuple[Layer, ...]]:
    """A kernel's cycles run from the end of the one before, so they include any wait for its weights."""
    program = load_program(file)
    estimate = estimate_streams([stream.commands for stream in program.streams.values()], system_of(target))
    ends = [0, *map(round, estimate.kernel_ends[:-1]), estimate.cycles]
    cycles = [end - start for start, end in pairwise(ends)]
    by_source = defaultdict(list)
    for number, context in enumerate(contexts):
        by_source[context.source].append(number)
    layers = []
    for source, numbers in sorted(by_source.items()):
        placement, slowest = prepared.placements[source], max(numbers, key=cycles.__getitem__)
        total = sum(cycles[number] for number in numbers)
        height, width, depth = program.kernels[slowest].block
        layers.append(
            Layer(
                placement.subgraph,
                placement.index,
                placement.operator,
                placement.name,
                *prepared.shapes[source],
                macs=sum(mac_count(program.kernels[number]) for number in numbers),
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
