"""A legalized model as a value, and its builds with any of Vela's options."""

from bisect import bisect_left
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from farm.spec.build import Footprint, Layer, Placement, Repair, Shape
from farm.spec.errors import ModelError
from farm.spec.file_kinds import kind_of
from farm.spec.options import VelaOptions
from farm.spec.target import Target
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.source import refuse_if_float
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.graph.model import Model, Operator, Subgraph
from workers.pipeline.image import Image
from workers.pipeline.legalize.draft import Draft, TablePatch, apply_patches
from workers.pipeline.legalize.placements import placements_of
from workers.pipeline.vela.compilation import Compilation, TosaCompilation
from workers.pipeline.vela.database import Extent, OperatorCost, RegorDatabase
from workers.pipeline.vela.regor import RegorError, run_regor
from workers.pipeline.vela.trial import Trial

_WORD = 4


class Prepared(Struct, frozen=True):
    model: bytes  # legalized; it computes what the source does only once `patches` are applied to its build
    placements: tuple[Placement, ...]  # one for each operator of the source, through all subgraphs
    shapes: tuple[tuple[Shape, Shape], ...]  # for each placement, its main input and output
    sources: tuple[int, ...]  # for each operator of `model`, the position of its source in `placements`
    patches: tuple[TablePatch, ...]
    notes: tuple[str, ...]
    repairs: tuple[Repair, ...]


class VelaBuild(Struct, frozen=True):
    file: bytes
    cycles: int  # Regor's estimate
    footprint: Footprint
    layers: tuple[Layer, ...]
    input_overwritten: bool
    extents: tuple[Extent, ...]
    # For each ethos-u operator, where the commands of each operation end, and its position in `placements`.
    commands: tuple[tuple[tuple[int, int], ...], ...]
    notes: tuple[str, ...]  # on what was put right in this file, which may depend on Vela's options
    repairs: tuple[Repair, ...] = ()  # of its command streams
    unmended: bytes = b""  # the file before those, whose offsets `commands` gives

    @property
    def image(self) -> Image:
        return read_image(self.file)

    def kernel_sources(self) -> list[int]:
        """For each kernel, the position of its operator in `placements`."""
        return [
            ends[min(bisect_left(ends, (kernel.offset * _WORD, 0)), len(ends) - 1)][1]
            for stream, ends in zip(
                read_image(self.unmended or self.file).streams.values(), self.commands, strict=True
            )
            for kernel in stream.kernels
        ]


def prepared_of(
    graphs: list[Subgraph], draft: Draft, trial: Trial, vela: VelaOptions, repairs: tuple[Repair, ...]
) -> Prepared:
    """`graphs` are the source's, before any edit, and `trial` is the compile of the draft."""
    positions = {operator: position for position, operator in enumerate(Model(graphs).operators())}
    placements = tuple(placements_of(graphs, draft, trial, vela.ignore_ops))
    on_cpu = [placement for placement in placements if placement.where == "cpu"]
    if not trial.uses_npu:
        refuse_if_float(draft.model)
        raise _nothing_on_npu(on_cpu)
    if on_cpu:
        draft.notes.append(cpu_note(len(on_cpu)))
    return Prepared(
        trial.model_file,
        placements,
        tuple(map(main_shapes, positions)),
        tuple(positions[draft.source(operator)] for operator in trial.model.operators()),
        tuple(draft.patches(draft.model)),
        tuple(draft.notes),
        repairs,
    )


def cpu_note(count: int) -> str:
    operators = "1 operator" if count == 1 else f"{count} operators"
    return f"Cycles count the NPU's work alone: they leave out the {operators} on the CPU."


def compile_prepared(prepared: Prepared, target: Target, vela: VelaOptions) -> VelaBuild:
    compiler = TosaCompilation if kind_of(prepared.model) == "tosa" else Compilation
    return vela_build(prepared, compiler(prepared.model, target, vela), target, vela)


def compile_keeping_input(prepared: Prepared, target: Target, options: VelaOptions) -> VelaBuild:
    """Vela has no option for it, but leaves outputs intact: so the inputs are outputs while it compiles."""
    if kind_of(prepared.model) == "tosa":  # the hazard check says whether it happens to keep them
        return compile_prepared(prepared, target, options)
    model = read_model(prepared.model)
    outputs = len(model.main.outputs)
    model.main.outputs += [tensor for tensor in model.main.inputs if tensor not in model.main.outputs]
    build = compile_prepared(replace(prepared, model=write_model(model)), target, options)
    compiled = read_model(build.file)
    del compiled.main.outputs[outputs:]
    return replace(build, file=write_model(compiled))


def vela_build(
    prepared: Prepared, compilation: Compilation | TosaCompilation, target: Target, vela: VelaOptions
) -> VelaBuild:
    database, image = compilation.database, compilation.image
    steps = list(database.steps(target))
    if len(image.model.subgraphs) > 1:
        steps = [*_steps_of_earlier_subgraphs(prepared, database, steps, target, vela), *steps]
    extents = tuple(database.extents())
    return VelaBuild(
        apply_patches(compilation.file, prepared.patches),
        compilation.output.cycles,
        image.footprint(target),
        tuple(_layers(prepared, steps)),
        _overwrites_input(image, extents, target),
        extents,
        tuple(tuple((end, prepared.sources[each]) for end, each in stream) for stream in database.streams),
        tuple(compilation.repairs),
    )


def _steps_of_earlier_subgraphs(
    prepared: Prepared, database: RegorDatabase, known: list[OperatorCost], target: Target, vela: VelaOptions
) -> Iterator[OperatorCost]:
    """Regor reports only on the last subgraph, so compile again with each of the others as the last."""

    def subgraph(operator: int) -> int:
        return prepared.placements[prepared.sources[operator]].subgraph

    busy = {subgraph(command.operator) for stream in database.streams for command in stream}
    model = read_model(prepared.model)
    for index in sorted(busy - {subgraph(step.operator) for step in known}):
        try:
            output = run_regor(write_model(Model(model.subgraphs[: index + 1])), target, vela)
        except RegorError:
            continue  # the NPU runs the control flow itself, and the calling operator has the cycles
        yield from (step for step in RegorDatabase(output).steps(target) if subgraph(step.operator) == index)


def _layers(prepared: Prepared, steps: list[OperatorCost]) -> Iterator[Layer]:
    by_source: dict[int, list[OperatorCost]] = {}
    for step in steps:
        by_source.setdefault(prepared.sources[step.operator], []).append(step)
    for source, own in sorted(by_source.items()):
        placement, slowest = prepared.placements[source], max(own, key=lambda step: step.cycles)
        yield Layer(
            placement.subgraph,
            placement.index,
            placement.operator,
            placement.name,
            *prepared.shapes[source],
            macs=sum(step.macs for step in own),
            cycles=sum(step.cycles for step in own),
            sram_bytes=max(step.sram_bytes for step in own),
            bound=slowest.bound,
            block=slowest.block,
            cascade=slowest.cascade,
        )


def _overwrites_input(image: Image, extents: tuple[Extent, ...], target: Target) -> bool:
    offsets = image.offsets
    arena = [extent for extent in extents if extent.memory == target.ports[target.arena_port].kind]
    spans = [
        (offsets[each], offsets[each] + each.nbytes) for each in image.model.main.inputs if each in offsets
    ]
    return any(sum(extent.start < end and start < extent.end for extent in arena) > 1 for start, end in spans)


def main_shapes(operator: Operator) -> tuple[Shape, Shape]:
    feature_maps = [tensor for tensor in operator.inputs if not tensor.is_constant] or operator.inputs
    return (
        feature_maps[0].shape if feature_maps else (),
        operator.outputs[0].shape if operator.outputs else (),
    )


def _nothing_on_npu(on_cpu: list[Placement]) -> ModelError:
    cause = "Its outputs need no computing."
    if on_cpu:
        first = next((each for each in on_cpu if each.operator not in ("QUANTIZE", "DEQUANTIZE")), on_cpu[0])
        cause = f"{first.operator} {first.name!r}: {first.reason}. {first.advice}"
    return ModelError(f"Nothing in this model would run on the NPU. {cause}")
