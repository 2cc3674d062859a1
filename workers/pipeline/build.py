"""`farm build` and `farm check`: legalize, check and repair, and take Vela's own schedule."""

from farm.spec.build import Build, BuildFacts, Check, Checks
from farm.spec.options import BuildOptions, VelaOptions
from farm.spec.partition import Partition
from farm.spec.target import Target
from workers.pipeline.repair.judge import checked
from workers.pipeline.repair.settle import Settled, settle, with_mends
from workers.pipeline.tune.budget import Budget
from workers.pipeline.tune.candidates import Score
from workers.pipeline.tune.estimate import estimate_vela_build
from workers.pipeline.tune.latency import timed
from workers.pipeline.tune.limits import fits, no_fit, reserve_bytes
from workers.pipeline.tune.selection import as_rival
from workers.pipeline.tune.squeeze import squeeze
from workers.pipeline.vela.options import flags_of

_NOT_RESCHEDULED = Check("skipped", "the schedule is Vela's own")


def check(model: bytes, target: Target, vela: VelaOptions | None = None, int_io: bool = False) -> Partition:
    prepared, first, _ = settle(model, target, vela or VelaOptions(), int_io)
    return Partition(prepared.placements, first.notes + prepared.notes)


def build(model: bytes, target: Target, options: BuildOptions) -> Build:
    """Raises `NoFitError` if none of Vela's schedules is within the limits, and `ModelError` for the rest."""
    vela, (prepared, result, verdict), reserve = _within_limits(model, target, options)
    notes = result.notes + prepared.notes
    if vela != options.vela:
        notes += (f"To meet the limits, Vela ran with {_differences(vela, options.vela)}.",)
    if options.vela.separate_io_regions:
        notes += ("TensorFlow Lite Micro cannot run separate I/O regions: export this with `--format raw`.",)
    estimate = estimate_vela_build(result, prepared, target)
    figures = estimate.cycles, estimate.cycles_range, estimate.cycles_by, result.cycles
    facts = BuildFacts(
        footprint=result.footprint,
        reserve_bytes=reserve,
        cycles=estimate.cycles,
        cycles_by=estimate.cycles_by,
        scheduled_by="vela",
        checks=Checks(verdict.hazards, _NOT_RESCHEDULED, verdict.reference),
        placements=prepared.placements,
        layers=estimate.layers,
        input_overwritten=result.input_overwritten,
        notes=notes,
        repairs=prepared.repairs + result.repairs,
        against_vela=as_rival(Score("vela", flags_of(vela), result.footprint, *figures)),
    )
    advice = "That is Vela's schedule: farm tune searches for a quicker one."
    return timed(Build(result.file, facts), target, options.limits, not options.int_io, advice)


def _within_limits(model: bytes, target: Target, options: BuildOptions) -> tuple[VelaOptions, Settled, int]:
    """The options of a checked build that fits, that build, and the runtime's reserve."""
    vela, limits, tried = options.vela, options.limits, set()
    while vela not in tried:
        tried.add(vela)
        settled = settle(model, target, vela, options.int_io, options.verify, options.rewrite)
        reserve = reserve_bytes(settled.build.image, target, limits)
        if fits(settled.build.footprint, reserve, limits):
            return vela, settled, reserve
        vela, smaller = squeeze(settled.prepared, vela, settled.build, Budget(target, limits, reserve))
        result = checked(smaller.image, model, target, options.verify)
        smaller = with_mends(smaller, result, target)
        if not result.fault and fits(smaller.footprint, reserve, limits):
            return vela, Settled(settled.prepared, smaller, result.verdict), reserve
        # This schedule has a fault of its own, so the repairs are searched for under its options.
    raise no_fit(settled.build.image, settled.build.layers, target, limits)


def _differences(used: VelaOptions, asked: VelaOptions) -> str:
    values = {field: getattr(used, field) for field in used.__struct_fields__}
    return ", ".join(
        f"{field.replace('_', ' ')} {' and '.join(value) if isinstance(value, tuple) else value}"
        for field, value in values.items()
        if value != getattr(asked, field)
    )
