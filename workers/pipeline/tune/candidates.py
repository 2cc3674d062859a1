"""Builds that compete in a tune, Vela's and ours, all judged by one cost model."""

from msgspec import Struct
from msgspec.structs import replace

from farm.spec.build import Estimator, Footprint, Layer, Repair, Scheduler
from farm.spec.options import VelaOptions
from farm.spec.target import Target
from workers.npu.commands import ARENA
from workers.pipeline.cascade.front import Front
from workers.pipeline.cascade.pricing import Pricer
from workers.pipeline.cascade.residency import resident_schedule
from workers.pipeline.cascade.schedule import quickest_schedule
from workers.pipeline.codegen.berth import berthed, lasting_spans, shifted
from workers.pipeline.codegen.generate import generate
from workers.pipeline.formats.images import read_image
from workers.pipeline.image import Berth, Image
from workers.pipeline.ir.folds import UPRIGHT
from workers.pipeline.ir.sums import SUMS
from workers.pipeline.ir.transposes import CONVOLUTION, STRIDED
from workers.pipeline.legalize.prepare import Prepared, compile_keeping_input, compile_prepared
from workers.pipeline.repair.streams import mend_streams
from workers.pipeline.tune.estimate import KernelContext, estimate_image, estimate_vela_build
from workers.pipeline.tune.lowering import Lowered
from workers.pipeline.tune.resident import keeping
from workers.pipeline.tune.shortlist import Order
from workers.pipeline.vela.options import flags_of
from workers.pipeline.verify.schedule import Origin

_REWRITE_NOTES = {
    STRIDED: "The transpose between planes and pixels is done by one copy for each channel, which is exact.",
    CONVOLUTION: "The input's transpose is done by a convolution with weights of 0 and 1, which is exact.",
    UPRIGHT: "Layers with a single row run down a column instead, which is exact.",
    SUMS: "A global pool or a dense layer adds up its input a few rows at a time, which is exact.",
}


class Score(Struct, frozen=True):
    """All that selection looks at."""

    scheduled_by: Scheduler
    label: str
    footprint: Footprint
    cycles: int
    cycles_range: tuple[int, int]  # over the values that the cost model can only guess
    cycles_by: Estimator = "stream"
    printed_cycles: int | None = None  # by Vela's own estimator, which nothing is judged by


class Candidate(Struct, frozen=True):
    score: Score
    file: bytes
    layers: tuple[Layer, ...]
    notes: tuple[str, ...]
    origins: tuple[Origin | None, ...] | None = None
    repairs: tuple[Repair, ...] = ()  # of its command streams
    berth: Berth | None = None
    absent: tuple[int, ...] = ()  # the lowering's kernels that it has no part of

    @property
    def image(self) -> Image:
        return read_image(self.file)


def farm_candidate(lowered: Lowered, front: Front, order: Order, pricer: Pricer, target: Target) -> Candidate:
    proposals = [front.proposals[each] for each in order.proposals]
    schedule = (
        resident_schedule(proposals, order.room, pricer)
        if order.room
        else quickest_schedule(proposals, order.capacities, pricer)
    )
    generated = generate(lowered.build.image, schedule)
    file = (
        keeping(generated, schedule.region_sizes[ARENA], schedule.resident_weights)
        if schedule.resident or schedule.resident_constants
        else generated.container.write(generated)
    )
    image = read_image(file)  # what is judged is the file
    kernels = list(schedule.origins())
    contexts = [KernelContext(each.source, each.fast_bytes, each.cascade) for each in kernels]
    estimate = estimate_image(image, contexts, lowered.prepared, target)
    score = Score("farm", "", image.footprint(target), estimate.cycles, estimate.cycles_range)
    rewrite = front.rewrite_of(order.proposals[0])
    absent = lowered.joined + (lowered.transposing if rewrite else ())
    unmatched = set(absent)
    lowered_kernels = len(lowered.build.image.kernels)  # a rewrite's further Parts have higher numbers
    origins = tuple(
        None
        if each.number in unmatched or each.number >= lowered_kernels
        else Origin(each.number, each.box.rows.start, each.box.channels.start)
        for each in kernels
    )
    notes = lowered.build.notes + ((_REWRITE_NOTES[rewrite],) if rewrite else ())
    return Candidate(score, file, estimate.layers, notes, origins, absent=absent)


def berthed_candidate(candidate: Candidate, berth: Berth, target: Target) -> Candidate:
    """The same build, for its place among other models. Only addresses change, so its cycles stand."""
    image = candidate.image
    if candidate.score.scheduled_by == "farm":
        image = berthed(image, berth)
    elif lasting_spans(image):
        image = shifted(image, berth)
    file = keeping(image, berth.total)
    score = replace(candidate.score, footprint=read_image(file).footprint(target))
    return replace(candidate, score=score, file=file, berth=berth)


def stock_candidate(lowered: Lowered, target: Target, options: VelaOptions, keep_input: bool) -> Candidate:
    if lowered.original:
        return original_candidate(lowered, target)
    return vela_candidate(lowered.prepared, target, options, keep_input)


def original_candidate(lowered: Lowered, target: Target) -> Candidate:
    """The compiled file that the tune was given, byte for byte unless a hazard in it has to be mended."""
    original, sources = lowered.original, lowered.build.kernel_sources()
    assert original
    file, mends = mend_streams(original.image) or (original.file, [])
    image = read_image(file)
    if original.origins:
        # A copy that only stages counts with the layer before it.
        numbers = [0]
        for origin in original.origins:
            numbers.append(origin.kernel if origin else numbers[-1])
        sources = [sources[number] for number in numbers[1:]]
    estimate = estimate_image(
        image, [KernelContext(each, 0, None) for each in sources], lowered.prepared, target
    )
    score = Score("vela", "original", image.footprint(target), estimate.cycles, estimate.cycles_range)
    repairs = (Repair("stream"),) * bool(mends)
    return Candidate(
        score, file, estimate.layers, tuple(mends), original.origins, repairs, absent=original.added
    )


def vela_candidate(
    prepared: Prepared, target: Target, options: VelaOptions, keep_input: bool = False
) -> Candidate:
    build = (
        compile_keeping_input(prepared, target, options)
        if keep_input
        else compile_prepared(prepared, target, options)
    )
    file, mends = mend_streams(build.image) or (build.file, [])
    estimate = estimate_vela_build(replace(build, file=file, unmended=build.file), prepared, target)
    figures = estimate.cycles, estimate.cycles_range, estimate.cycles_by
    score = Score("vela", flags_of(options), read_image(file).footprint(target), *figures, build.cycles)
    repairs = (Repair("stream"),) * bool(mends)
    return Candidate(score, file, estimate.layers, (*build.notes, *mends), repairs=repairs)
