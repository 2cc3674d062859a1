"""The first stage of a tune: partition, legalize and lower."""

from msgspec import Struct

from farm.spec.options import VelaOptions
from farm.spec.target import Target
from workers.npu.commands import ARENA
from workers.npu.cost.system import System
from workers.npu.errors import NpuError
from workers.npu.weights.codec import WeightReader
from workers.npu.workload import Workload
from workers.pipeline.cascade.blocks import signature_of
from workers.pipeline.cascade.weights import WeightEncoder, WeightProfiles
from workers.pipeline.formats.tflite.compiled import npu_operators
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.ir.in_place import merged_in_place
from workers.pipeline.ir.lift import LOWERING, CannotLiftError, lift
from workers.pipeline.ir.order import reordered
from workers.pipeline.ir.program import Program
from workers.pipeline.legalize.prepare import Prepared, VelaBuild, compile_prepared
from workers.pipeline.repair.settle import settle
from workers.pipeline.tune.system import can_reschedule, system_of


class Lowered(Struct, frozen=True):
    prepared: Prepared
    build: VelaBuild
    layers: tuple[Workload, ...]  # the signatures that need block-config records
    refusal: str | None  # why we cannot schedule it ourselves

    @property
    def constant_bytes(self) -> int:
        """The lowering's flash, less its command streams."""
        streams = npu_operators(read_model(self.build.file))
        return self.build.footprint.flash_bytes - sum(npu.payload.nbytes for npu in streams)


def lower(
    model: bytes, target: Target, int_io: bool = False, repair_under: VelaOptions | None = None
) -> Lowered:
    """Faults are searched for in the lowering, or else, thoroughly, in the build with `repair_under`."""
    if repair_under is None:
        prepared, build, _ = settle(model, target, LOWERING, int_io)
    else:
        prepared = settle(model, target, repair_under, int_io, thorough=True).prepared
        build = compile_prepared(prepared, target, LOWERING)
    if not can_reschedule(target):
        return Lowered(prepared, build, (), "Ethos-U85 streams are not rescheduled")
    try:
        program, system = lift(build), system_of(target)
    except (CannotLiftError, NpuError) as error:
        return Lowered(prepared, build, (), f"this model cannot be rescheduled: {error}")
    layers = dict.fromkeys(signature_of(part.kernel, system) for part in program.parts())
    return Lowered(prepared, build, tuple(layers), None)


def program_of(lowered: Lowered, system: System, keep_input: bool) -> Program:
    # With a dedicated cache, sharing bytes with an input or an output would pull a tensor out of it.
    return merged_in_place(
        reordered(lift(lowered.build, keep_input)), merge_pinned=system.fast_region == ARENA
    )


def weight_profiles(lowered: Lowered, system: System) -> WeightProfiles:
    if not system.buffers_weights:
        return {}
    reader = WeightReader(system.accelerator)
    return WeightEncoder(lift(lowered.build), reader).profiles()
