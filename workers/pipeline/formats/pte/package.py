"""Between a .pte file and an Image.

The runtime gives each delegate a fresh scratch, and copies its inputs in and its outputs out. So all the
delegates take turns in one arena, and nothing passes between them there.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from farm.spec.errors import ModelError
from workers.npu.commands import BRICK, CACHE, INPUTS, OUTPUTS, Storage, Wait
from workers.npu.emit.ranges import bounds, ranges_of
from workers.npu.errors import NpuError
from workers.npu.rounding import round_up
from workers.pipeline.formats.operands import check_inside, memory, operand
from workers.pipeline.formats.pte.blocks import ALIGNMENT, Blocks, Operand
from workers.pipeline.formats.pte.planned import saved_by_integer_edges
from workers.pipeline.formats.pte.program import DataPlace, read_program
from workers.pipeline.formats.pte.splice import spliced
from workers.pipeline.formats.table import within_bounds
from workers.pipeline.graph.errors import damaged
from workers.pipeline.graph.model import Model, Operator, Subgraph, Tensor
from workers.pipeline.image import HANDOVER, Image, Stream

MAX_DELEGATES = 256
_NOT_WORTH_ADVICE = 64  # bytes: the alignment of a few tensors
ARM_CONFIG = "Arm/vela.ini"  # the one that comes with Vela


class PteContainer:
    copies_inputs = isolates_streams = True

    def __init__(self, file: bytes) -> None:
        self._file = file
        with within_bounds(file):
            self._program = read_program(file)
            places = self._admitted_places()
            self._delegates = {each: Blocks(memoryview(file)[each.start :][: each.size]) for each in places}

    @property
    def compile_flags(self) -> dict[str, str]:
        """What ExecuTorch gave Vela, such as {"--memory-mode": "Shared_Sram"}."""
        words = self._program.specs.get("compile_flags", "").split()
        return {name: value for name, _, value in (word.partition("=") for word in words)}

    @property
    def flash_bytes(self) -> int:
        return len(self._file)

    def runtime_bytes(self) -> int:
        """ExecuTorch's planned memory, less a scratch that is planned in it."""
        planned = sum(method.planned_bytes for method in self._program.methods)
        inside = [self._delegates[each].scratch_bytes for each in self._with_planned_scratch()]
        return max(planned - max(inside, default=0), 0)

    def remarks(self, saved: int) -> list[str]:
        planned = self.runtime_bytes()
        notes = [f"ExecuTorch's planned memory is {planned:,} bytes, beside the scratch."]
        possible = min(sum(map(saved_by_integer_edges, self._program.methods)), planned)
        if possible > max(saved, _NOT_WORTH_ADVICE):
            notes.append(
                f"Integer inputs and outputs would save about {possible:,} of those. Export with "
                "ExecuTorch's QuantizeInputs and QuantizeOutputs passes, which change the model's interface."
            )
        if (config := self.compile_flags.get("--config", ARM_CONFIG)) != ARM_CONFIG:
            notes.append(
                f"The file names the configuration {config!r}, but does not hold it. For cycles with its "
                "timings, give it with --accelerator-config, --config, --system-config and --memory-mode."
            )
        return notes

    def faults(self) -> list[str]:
        return [
            f"Delegate {number} is at a place in the file that is not aligned to {ALIGNMENT} bytes."
            for number, place in enumerate(self._delegates)
            if place.start % ALIGNMENT
        ]

    def image(self) -> Image:
        """Its inputs are the first delegate's, and its outputs the last one's. CPU operators are names."""
        streams: dict[Operator, Stream] = {}
        offsets: dict[Tensor, int] = {}
        steps: list[Operator] = []
        pending = dict(self._delegates)
        for call in self._program.calls:
            if call.place is None:
                steps.append(Operator(call.label if "::" in call.label else f"delegate {call.label}", [], []))
            elif blocks := pending.pop(call.place, None):
                prefix = f"delegate {len(streams)} " if len(self._delegates) > 1 else ""
                stream = self._stream(blocks)
                inputs = dict(_operands(f"{prefix}input", blocks.inputs, stream))
                outputs = dict(_operands(f"{prefix}output", blocks.outputs, stream))
                if streams:
                    steps.append(Operator(HANDOVER, [*streams][-1].outputs, []))
                    steps.append(Operator(HANDOVER, [], [*inputs]))
                steps.append(Operator("CUSTOM", [*inputs], [*outputs], custom_code="ethos-u"))
                streams[steps[-1]] = stream
                offsets |= inputs | outputs | {stream.scratch: 0}
        graph = Subgraph(next(iter(streams)).inputs, [*streams][-1].outputs, steps)
        graph.tensors = graph.used_tensors()
        return Image(Model([graph]), self, streams, offsets)

    def write(self, image: Image) -> bytes:
        self._refuse_if_fixed()
        file, offsets = self._file, image.offsets
        delegates = zip(self._delegates.values(), image.streams.items(), strict=True)
        for number, (blocks, (operator, stream)) in enumerate(delegates):
            data = blocks.rewritten(
                stream.driver_data,
                stream.constants,
                stream.scratch.nbytes,
                [offsets[tensor] for tensor in operator.inputs],
                [offsets[tensor] for tensor in operator.outputs],
            )
            with within_bounds(file):
                file = spliced(file, read_program(file).places[number], data)
        return file

    def _admitted_places(self) -> list[DataPlace]:
        places = self._program.places
        if not places:
            others = sorted({call.label for call in self._program.calls})
            raise ModelError(
                f"The .pte has nothing for an Ethos-U; it runs {', '.join(others[:5]) or 'nothing'}. "
                "Quantise the model, and export it with EthosUPartitioner."
            )
        if len(places) > MAX_DELEGATES:
            raise ModelError(f"The .pte has {len(places):,} delegates; the limit is {MAX_DELEGATES:,}.")
        ordered = sorted(places, key=lambda place: place.start)
        if any(first.start + first.size > second.start for first, second in pairwise(ordered)):
            raise damaged("two delegates overlap")
        return places

    def _with_planned_scratch(self) -> list[DataPlace]:
        return [call.place for call in self._program.calls if call.place and call.has_planned_scratch]

    def _refuse_if_fixed(self) -> None:
        if self._with_planned_scratch():
            raise ModelError(
                "The .pte has planned scratch: ExecuTorch's memory plan fixes the scratch's size and the "
                "places of the inputs and outputs. Export it again without plan_delegate_scratch."
            )
        if sum(blocks.holds_scratch for blocks in self._delegates.values()) > 1:
            raise ModelError(
                "Each of the .pte's delegates holds its own scratch in the file. "
                "Export it again with ExecuTorch 0.7 or later."
            )

    def _stream(self, blocks: Blocks) -> Stream:
        stream = Stream(blocks.driver_data, blocks.constants, memory("scratch", blocks.scratch_bytes), None)
        size = _cache_bytes(stream)
        if size or self.compile_flags.get("--memory-mode", "").startswith("Dedicated_Sram"):
            return replace(stream, cache=memory("fast scratch", size))
        return stream


def _operands(role: str, operands: list[Operand], stream: Stream) -> Iterator[tuple[Tensor, int]]:
    for number, each in enumerate(operands):
        shape = [size or 1 for size in each.shape]  # ExecuTorch 0.4 pads with zeros
        tensor = operand(f"{role} {number}", shape, each.width)
        if each.region not in (INPUTS, OUTPUTS):
            check_inside(tensor, each.offset, stream.scratch)
        yield tensor, each.offset


def _cache_bytes(stream: Stream) -> int:
    """The fast scratch is the firmware's, and the file does not give its size."""
    try:
        commands = [each for each in stream.commands if not isinstance(each, Wait)]
    except NpuError:
        return 0  # the hazard check reports a stream that cannot be decoded
    ranges = (ranges_of(each, stream.payload.accelerator) for each in commands)
    ends = [span.end for each in ranges for span in each.reads + each.writes if span.region == CACHE]
    ends += (  # the NPU writes whole bricks
        bounds(view).end + -view.shape.depth % BRICK * view.element_size
        for view in (kernel.ofm for kernel in stream.kernels)
        if view.bricked and (view.storage, view.region) == (Storage.MEMORY, CACHE)
    )
    return int(round_up(max(ends, default=0), ALIGNMENT))
