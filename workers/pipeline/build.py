"""`farm build` and `farm check`: partition, legalize, and take Vela's own schedule."""

from farm.spec.build import Build, BuildFacts, Check, Checks
from farm.spec.errors import ModelError
from farm.spec.options import BuildOptions, VelaOptions
from farm.spec.partition import Partition
from farm.spec.target import Target
from farm.spec.verdict import VerifyOptions
from workers.pipeline.legalize.prepare import Prepared, prepare_and_compile
from workers.pipeline.tune.limits import fits, reserve_bytes
from workers.pipeline.tune.squeeze import Squeeze

_NOT_RESCHEDULED = Check("skipped", "the schedule is Vela's own")
_NOT_ASKED = Check("skipped", "a plain build is not simulated; use --verify")
_TABLES_SIMULATED = Check(
    "pass",
    "each patched table equals the reference kernels on all 256 values, and the simulated outputs equal "
    "those of Vela's build with those operators on the CPU; use --verify to compare every layer",
)


def check(model: bytes, target: Target, vela: VelaOptions | None = None, int_io: bool = False) -> Partition:
    prepared, first = prepare_and_compile(model, target, vela or VelaOptions(), int_io)
    return Partition(prepared.placements, first.repairs + prepared.notes)


def build(model: bytes, target: Target, options: BuildOptions) -> Build:
    """Raises `NoFitError` if none of Vela's schedules is within the limits, and `ModelError` for the rest."""
    prepared, first = prepare_and_compile(model, target, options.vela, options.int_io)
    reserve = reserve_bytes(first.file, target, options.limits)
    result, notes = first, prepared.notes
    if not fits(first.footprint, reserve, options.limits):
        vela, result = Squeeze(prepared, target, options.limits, reserve).search(options.vela, first)
        notes += (f"To meet the limits, Vela ran with {_differences(vela, options.vela)}.",)
    if options.vela.separate_io_regions:
        notes += ("TensorFlow Lite Micro cannot run separate I/O regions: export this with `--format raw`.",)
    # The build that `prepare` compiled has had its patched tables simulated; any other has not.
    must_verify = options.verify or (bool(prepared.patches) and result is not first)
    checks = _verified(result.file, model, target) if must_verify else _unverified(prepared)
    facts = BuildFacts(
        footprint=result.footprint,
        reserve_bytes=reserve,
        cycles=result.cycles,
        cycles_by="vela",
        scheduled_by="vela",
        checks=checks,
        placements=prepared.placements,
        layers=result.layers,
        input_overwritten=result.input_overwritten,
        notes=result.repairs + notes,
    )
    return Build(result.file, facts)


def _unverified(prepared: Prepared) -> Checks:
    return Checks(_NOT_ASKED, _NOT_RESCHEDULED, _TABLES_SIMULATED if prepared.patches else _NOT_ASKED)


def _verified(file: bytes, source: bytes, target: Target) -> Checks:
    from workers.pipeline.verify.verdict import verify  # a plain build needs neither LiteRT nor the simulator

    verdict = verify(file, source, VerifyOptions(accelerator=target.accelerator))
    for name, result in (("hazard", verdict.hazards), ("reference", verdict.reference)):
        if result.result == "fail":
            raise ModelError(f"The build failed the {name} check, so it is withheld. {result.reason}")
    return Checks(verdict.hazards, _NOT_RESCHEDULED, verdict.reference)


def _differences(used: VelaOptions, asked: VelaOptions) -> str:
    values = {field: getattr(used, field) for field in used.__struct_fields__}
    return ", ".join(
        f"{field.replace('_', ' ')} {' and '.join(value) if isinstance(value, tuple) else value}"
        for field, value in values.items()
        if value != getattr(asked, field)
    )
