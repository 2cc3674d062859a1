"""`farm inspect`: what a compiled file needs and costs, with no source model."""

from heapq import nlargest

from farm.spec.errors import ModelError
from farm.spec.file_kinds import kind_of, kind_of_build
from farm.spec.inspection import NOT_COMPILED, Inspection, KernelCost
from farm.spec.options import Limits
from farm.spec.target import Target
from workers.npu.cost.stream import estimate_streams
from workers.npu.errors import NpuError
from workers.npu.workload import mac_count
from workers.pipeline.cpu.estimate import estimate_cpu
from workers.pipeline.formats.images import is_compiled, read_image
from workers.pipeline.image import Image
from workers.pipeline.system import system_of
from workers.pipeline.tune.compiled import check_target, operator_name
from workers.pipeline.tune.estimate import bound_of, kernel_cycles
from workers.pipeline.tune.limits import reserve_bytes
from workers.pipeline.verify.hazards import check_hazards

_SHOWN_KERNELS = 10


def inspect(file: bytes, target: Target) -> Inspection:
    if not is_compiled(file):
        raise ModelError(NOT_COMPILED)
    image = read_image(file)
    hazards, notes = check_hazards(image, target.accelerator), image.container.remarks(0)
    try:
        check_target(image, target)
        kernels = _kernel_costs(image, target)
    except NpuError as error:
        kernels = None
        notes.append(f"The cycles cannot be estimated: {error}.")
    cycles = None if kernels is None else kernels[1]
    footprint, cpu = image.footprint(target), estimate_cpu(image)
    return Inspection(
        format=kind_of_build(kind_of(file)),
        accelerator=target.accelerator,
        arena_bytes=footprint.arena_bytes,
        fast_scratch_bytes=footprint.fast_scratch_bytes,
        sram_bytes=footprint.sram_bytes,
        flash_bytes=footprint.flash_bytes,
        reserve_bytes=reserve_bytes(image, target, Limits()),
        streams=len(image.streams),
        kernels=None if kernels is None else len(kernels[0]),
        cycles=cycles,
        milliseconds=None if cycles is None else 1000 * cycles / target.core_clock,
        cpu_cycles=None if cpu.unpriced else cpu.cycles,
        unpriced=cpu.unpriced,
        cpu_operators=tuple(operator.label for operator in image.host_steps),
        costliest=tuple(
            nlargest(_SHOWN_KERNELS, kernels[0] if kernels else (), key=lambda each: each.cycles)
        ),
        hazards=hazards,
        notes=tuple(notes),
    )


def _kernel_costs(image: Image, target: Target) -> tuple[list[KernelCost], int]:
    """Each kernel's, and the cycles of the whole file."""
    estimate = estimate_streams(image.recurring_commands, system_of(target))
    rows = zip(image.kernels, kernel_cycles(estimate), estimate.kernel_costs, strict=False)
    return [
        KernelCost(
            number,
            operator_name(kernel),
            tuple(kernel.shape),
            mac_count(kernel),
            cycles,
            bound_of([cost], cycles, target),
        )
        for number, (kernel, cycles, cost) in enumerate(rows)
    ], estimate.cycles
