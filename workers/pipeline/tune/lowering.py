"""The first stage of a tune: partition, legalize and lower."""

from msgspec import Struct
from msgspec.structs import replace

from farm.spec.errors import ModelError
from farm.spec.options import VelaOptions
from farm.spec.target import Target
from workers.npu.commands import ARENA
from workers.npu.cost.system import System
from workers.npu.errors import NpuError
from workers.npu.weights.codec import WeightReader
from workers.npu.workload import Workload
from workers.pipeline.cascade.blocks import signature_of
from workers.pipeline.cascade.weights import WeightEncoder, WeightProfiles
from workers.pipeline.channels.narrow import narrowed
from workers.pipeline.formats.images import is_compiled
from workers.pipeline.ir.folds import UPRIGHT, folded, gains_upright
from workers.pipeline.ir.in_place import merged_in_place
from workers.pipeline.ir.joins import joined, runs_to_join
from workers.pipeline.ir.lift import lift
from workers.pipeline.ir.lift_commands import CannotLiftError
from workers.pipeline.ir.order import reordered
from workers.pipeline.ir.program import Program
from workers.pipeline.ir.scratch import trimmed, with_scratch_apart
from workers.pipeline.ir.sums import SUMS, find_sums, in_instalments
from workers.pipeline.ir.transposes import CONVOLUTION, STRIDED, find_transposes, rewrites_for, rewritten
from workers.pipeline.legalize.prepare import Prepared, VelaBuild, compile_prepared
from workers.pipeline.repair.settle import settle
from workers.pipeline.system import system_of
from workers.pipeline.tune.compiled import Original, recover
from workers.pipeline.vela.options import LOWERING, STOCK_OPTIONS


class Lowered(Struct, frozen=True):
    prepared: Prepared
    build: VelaBuild
    layers: tuple[Workload, ...]  # the signatures that need block-config records
    refusal: str | None  # why we cannot schedule it ourselves
    original: Original | None = None  # where the input is itself compiled
    rewrites: tuple[str, ...] = ("",)  # the forms of its Program that compete; the first is Vela's
    transposing: tuple[int, ...] = ()  # the kernels that the others replace
    joined: tuple[int, ...] = ()  # the kernels that every form runs as a few tall ones
    is_narrowed: bool = False  # `build` lacks the channels that nothing needs. `prepared` always has them

    @property
    def stock_options(self) -> tuple[VelaOptions, ...]:
        """Vela's builds that always compete. The default one stands for a compiled input."""
        return (VelaOptions(),) if self.original else tuple(STOCK_OPTIONS)

    @property
    def constant_bytes(self) -> int:
        """The lowering's flash, less its command streams."""
        streams = self.build.image.streams.values()
        return self.build.footprint.flash_bytes - sum(len(stream.driver_data) for stream in streams)


def lower(
    model: bytes, target: Target, int_io: bool = False, repair_under: VelaOptions | None = None
) -> Lowered:
    """Faults are searched for in the lowering, or else, thoroughly, in the build with `repair_under`."""
    if is_compiled(model):
        if int_io:
            raise ModelError("--int-io needs the source model, and this file is already compiled.")
        original, prepared, build, refusal = recover(model, target)
        lowered = Lowered(prepared, build, (), refusal) if refusal else _lowered(prepared, build, target)
        return replace(lowered, original=original)
    # U85's fast weight format can be half as large again, which is not worth it where weights take SRAM.
    larger_formats = ("FWD",) if target.is_sram(target.const_port) else ()
    options = replace(LOWERING, disabled_features=LOWERING.disabled_features + larger_formats)
    if repair_under is None:
        prepared, build, _ = settle(model, target, options, int_io)
        if narrow := _narrow_lowering(model, prepared, target, options, int_io):
            return narrow
    else:
        prepared = settle(model, target, repair_under, int_io, thorough=True).prepared
        build = compile_prepared(prepared, target, options)
    return _lowered(prepared, build, target)


def _narrow_lowering(
    model: bytes, prepared: Prepared, target: Target, options: VelaOptions, int_io: bool
) -> Lowered | None:
    """Only if each operator runs where it does in the whole model, whose builds by Vela still compete."""
    if not (narrow := narrowed(model)):
        return None
    try:
        own, build, _ = settle(narrow.model, target, options, int_io)
    except ModelError:
        return None
    if [each.where for each in own.placements] != [each.where for each in prepared.placements]:
        return None
    lowered = _lowered(prepared, replace(build, notes=(*build.notes, narrow.note)), target)
    return None if lowered.refusal else replace(lowered, is_narrowed=True)


def _lowered(prepared: Prepared, build: VelaBuild, target: Target) -> Lowered:
    try:
        program, system = _lifted(build), system_of(target)
    except (CannotLiftError, NpuError) as error:
        return Lowered(prepared, build, (), f"this model cannot be rescheduled: {error}")
    transposes = find_transposes(program)
    others = {SUMS: bool(find_sums(program)), UPRIGHT: gains_upright(program)}
    rewrites = ("", *rewrites_for(transposes), *filter(others.__getitem__, others))
    parts = (part for rewrite in rewrites for part in _rewritten(program, rewrite).parts())
    layers = dict.fromkeys(signature_of(part.kernels, system) for part in parts)
    transposing = tuple(part.number for each in transposes for part in each.parts)
    pieces = tuple(part.number for run in runs_to_join(program) for part in run)
    return Lowered(
        prepared, build, tuple(layers), None, rewrites=rewrites, transposing=transposing, joined=pieces
    )


def program_of(lowered: Lowered, system: System, keep_input: bool, rewrite: str = "") -> Program:
    program = _rewritten(_lifted(lowered.build, keep_input), rewrite)
    if lowered.original:
        model = lowered.build.image.model
        kept = {model.main.inputs[position] for position in lowered.original.kept_inputs}
        program = program.keeping(
            {at: each.nbytes for at, each in enumerate(model.tensors()) if each in kept}
        )
    # With a dedicated cache, sharing bytes with an input or an output would pull a tensor out of it.
    return merged_in_place(reordered(program), merge_pinned=system.fast_region == ARENA)


def weight_profiles(lowered: Lowered, system: System) -> WeightProfiles:
    if not system.buffers_weights:
        return {}
    reader = WeightReader(system.accelerator)
    # Only this rewrite adds weights that can be sliced, under a number that has none in the others.
    rewrite = CONVOLUTION if CONVOLUTION in lowered.rewrites else ""
    return WeightEncoder(_rewritten(_lifted(lowered.build), rewrite), reader).profiles()


def _rewritten(program: Program, rewrite: str) -> Program:
    if rewrite == SUMS:
        program = in_instalments(rewritten(program, STRIDED), first_number=len(program.parts()))
    elif rewrite:
        program = rewritten(program, rewrite)
    return folded(with_scratch_apart(trimmed(joined(program))), upright=rewrite == UPRIGHT)


def _lifted(build: VelaBuild, keep_input: bool = False) -> Program:
    extents = [(extent.start, extent.end) for extent in build.extents]
    return lift(build.image, extents, build.kernel_sources(), keep_input)
