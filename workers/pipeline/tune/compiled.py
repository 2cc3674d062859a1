"""The first stage of a tune whose input is already compiled: its streams become a lowering again."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from farm.spec.build import Placement, Shape
from farm.spec.errors import ModelError
from farm.spec.target import OwnTarget, Target
from workers.npu.commands import ARENA, CACHE, Kernel, Kind, Storage
from workers.npu.copies import is_copy
from workers.npu.emit.ranges import addresses_region
from workers.npu.errors import NpuError
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.pte.package import ARM_CONFIG, PteContainer
from workers.pipeline.image import HANDOVER, Image
from workers.pipeline.ir.lift_commands import CannotLiftError, TensorMap
from workers.pipeline.ir.unschedule.image import unschedule
from workers.pipeline.legalize.prepare import Prepared, VelaBuild, cpu_note
from workers.pipeline.vela.database import Extent
from workers.pipeline.verify.hazards import overwritten_inputs
from workers.pipeline.verify.schedule import Origin, check_schedule

_OPERATORS = {Kind.CONV: "CONV_2D", Kind.DEPTHWISE: "DEPTHWISE_CONV_2D", Kind.RESIZE: "RESIZE"}
_POOLS = {"MAX": "MAX_POOL_2D", "AVERAGE": "AVERAGE_POOL_2D"}


class Original(Struct, frozen=True):
    """The compiled file that a tune was given."""

    file: bytes
    kept_inputs: tuple[int, ...]  # the positions of those that it leaves intact, as its tuned form must
    origins: (
        tuple[Origin | None, ...] | None
    )  # of its kernels in the lowering; None if it is its own lowering
    added: tuple[int, ...] = ()  # the lowering's copies that it has no part of

    @property
    def image(self) -> Image:
        return read_image(self.file)


class Recovered(NamedTuple):
    original: Original
    prepared: Prepared  # with no model
    build: VelaBuild
    refusal: str | None


def recover(file: bytes, target: Target) -> Recovered:
    """Raises `ModelError` if the file is damaged, or is not for this target."""
    image = read_image(file)
    try:
        check_target(image, target)
        overwritten = overwritten_inputs(image)
    except NpuError as error:
        raise ModelError(f"The compiled file's command stream cannot be read: {error}.") from None
    inputs = () if image.container.copies_inputs else range(len(image.model.main.inputs))
    kept = tuple(position for position in inputs if position not in overwritten)
    try:
        if image.first_time_streams:
            raise CannotLiftError("it keeps part of its arena between inferences, so tune its source model")
        result = unschedule(image)
        lowering = image.container.write(result.image)
        origins = tuple(each and Origin(*each) for each in result.origins)
        proof = check_schedule(read_image(lowering), image, origins, result.added)
        if proof.result != "pass":
            raise CannotLiftError(f"its streams, once merged, were not shown to equal it. {proof.reason}")
    except (CannotLiftError, NpuError, ModelError) as error:
        refusal = f"this file cannot be rescheduled: {str(error).rstrip('.')}"
        return Recovered(Original(file, kept, None), *_described(file, (), target), refusal)
    original = Original(file, kept, origins, tuple(result.added))
    return Recovered(original, *_described(lowering, result.extents, target), None)


def own_target(image: Image) -> OwnTarget:
    accelerator = next(iter(image.streams.values())).payload.accelerator.name
    has_cache = any(stream.cache for stream in image.streams.values())
    seen = OwnTarget(accelerator, "Dedicated_Sram_384KB" if has_cache else "Shared_Sram")
    flags = image.container.compile_flags if isinstance(image.container, PteContainer) else {}
    if flags.get("--config") != ARM_CONFIG or not {"--system-config", "--memory-mode"} <= flags.keys():
        return seen
    return replace(seen, sections=(flags["--system-config"], flags["--memory-mode"]))


def check_target(image: Image, target: Target) -> None:
    for stream in image.streams.values():
        if (built_for := stream.payload.accelerator.name) != target.accelerator:
            raise ModelError(
                f"The file was compiled for {built_for}, not for {target.accelerator}, and a compiled file "
                "cannot move to another accelerator. Leave out -t, or tune the source model."
            )
        if target.has_dedicated_cache and not stream.cache:
            mode = "no fast scratch, and this target has"
        elif not target.has_dedicated_cache and addresses_region(stream.commands, CACHE):
            mode = "a fast scratch, and this target has none"
        else:
            continue
        raise ModelError(
            f"The file was compiled for a memory mode with {mode}. "
            "Leave out -t, or name the file's mode with --memory-mode."
        )


def _described(file: bytes, extents: Sequence[tuple[int, int]], target: Target) -> tuple[Prepared, VelaBuild]:
    """A stream has no names. Kernels in a row that fill one tensor count as a layer."""
    image, tensors = read_image(file), TensorMap(extents)
    placements: list[Placement] = []
    shapes: list[tuple[Shape, Shape]] = []
    ends = defaultdict(list)
    segment = -1
    for subgraph, graph in enumerate(image.model.subgraphs):
        first = len(placements)
        steps = (each for each in graph.operators if each.kind != HANDOVER)
        for on_npu, operators in groupby(steps, image.streams.__contains__):
            segment += 1
            for operator in operators:
                if not on_npu:
                    where = subgraph, len(placements) - first, operator.label, operator.name
                    reason = "the compiled file has it there"
                    placements.append(Placement(*where, "cpu", reason=reason, segment=segment))
                    shapes.append(((), ()))
                    continue
                for kernels in _layers(image.streams[operator].kernels, tensors if extents else None):
                    ends[operator].append((4 * kernels[-1].offset, len(placements)))
                    where = subgraph, len(placements) - first, operator_name(kernels[0]), ""
                    placements.append(Placement(*where, "npu", segment=segment))
                    shapes.append(((1, *kernels[0].ifm.shape), (1, *kernels[-1].ofm.shape)))
    notes = (cpu_note(len(image.host_steps)),) if image.host_steps else ()
    memory = target.ports[target.arena_port].kind
    return Prepared(b"", tuple(placements), tuple(shapes), (), (), notes, ()), VelaBuild(
        file,
        cycles=0,
        footprint=image.footprint(target),
        layers=(),
        input_overwritten=False,
        extents=tuple(Extent(start, end, memory, "", "") for start, end in extents),
        commands=tuple(tuple(ends[operator]) for operator in image.streams),
        notes=(),
    )


def _layers(kernels: list[Kernel], tensors: TensorMap | None) -> list[list[Kernel]]:
    layers: list[list[Kernel]] = []
    previous: object = None
    for kernel in kernels:
        view = kernel.ofm
        is_stored = view.storage is Storage.MEMORY and view.region == ARENA
        tensor = tensors.locate(view.bases[0], 1).tensor if tensors and is_stored else None
        key = kernel.kind, kernel.mode, kernel.weights, tensor
        if key != previous and not (layers and layers[-1][-1].ofm.storage is Storage.NONE):
            layers.append([])
        layers[-1].append(kernel)
        previous = key
    return layers


def operator_name(kernel: Kernel) -> str:
    if is_copy(kernel):
        return "COPY"
    pool = _POOLS.get(kernel.mode) if kernel.kind is Kind.POOL else None
    return _OPERATORS.get(kernel.kind) or pool or kernel.mode
