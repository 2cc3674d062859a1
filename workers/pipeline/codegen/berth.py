"""Moving what a build keeps between inferences to its own part of an arena that several share."""

from dataclasses import replace

import msgspec

from farm.spec.errors import ModelError
from workers.npu.commands import ARENA, Dma, FeatureMap, Kernel, Span, Storage, Wait
from workers.npu.families import family_of
from workers.npu.payload import pack_payload
from workers.npu.rounding import round_up
from workers.pipeline.image import Berth, Image
from workers.pipeline.ir.buffers import ALIGNMENT
from workers.pipeline.ir.parts import dma_operands, with_dma_operands


def lasting_spans(image: Image) -> list[Span]:
    """The parts of the arena that hold state or resident weights, in order. Tensors may share one."""
    tensors = [each for each in image.offsets if each.is_variable or each is image.resident]
    spans: list[Span] = []
    for start, size in sorted((image.offsets[each], each.nbytes) for each in tensors):
        start, end = start - start % ALIGNMENT, round_up(start + size, ALIGNMENT)
        if spans and start < spans[-1].end:
            start, end = spans[-1].address, max(spans.pop().end, end)
        spans.append(Span(ARENA, start, end - start))
    return spans


def shifted(image: Image, berth: Berth) -> Image:
    """All of its tensors in the berth. Its streams count from their scratch, and are unchanged."""
    return replace(image, offsets={tensor: berth.start + at for tensor, at in image.offsets.items()})


def berthed(image: Image, berth: Berth) -> Image:
    """An image of ours, with its lasting spans in the berth, and scratches that span the whole arena."""
    shifts, end = {}, berth.start
    for span in lasting_spans(image):
        shifts[span], end = end - span.address, end + span.length
    if end > berth.end:
        raise ModelError("The model's state is larger than the room that was planned for it.")

    def moved(region: int, address: int) -> int:
        within = (shift for span, shift in shifts.items() if span.address <= address < span.end)
        return address + next(within, 0) if region == ARENA else address

    def moved_view(view: FeatureMap) -> FeatureMap:
        if view.storage is not Storage.MEMORY:
            return view
        return msgspec.structs.replace(view, bases=tuple(moved(view.region, each) for each in view.bases))

    def moved_command(command: Kernel | Dma) -> Kernel | Dma:
        if isinstance(command, Dma):
            return with_dma_operands(command, [(each[0], moved(*each)) for each in dma_operands(command)])
        weights, scales = (
            tuple(each._replace(address=moved(each.region, each.address)) for each in spans)
            for spans in (command.weights, command.scales)
        )
        kernel = command.with_inputs(map(moved_view, command.inputs))
        return msgspec.structs.replace(kernel, ofm=moved_view(command.ofm), weights=weights, scales=scales)

    scratches = {each.scratch: replace(each.scratch, shape=(berth.total,)) for each in image.streams.values()}
    streams = {}
    for operator, stream in image.streams.items():
        commands = [moved_command(each) for each in stream.commands if not isinstance(each, Wait)]
        words = family_of(stream.payload.accelerator).emit(commands)
        data = pack_payload(msgspec.structs.replace(stream.payload, commands=words))
        streams[operator] = replace(stream, driver_data=data, scratch=scratches[stream.scratch])
    offsets = {each: moved(ARENA, at) for each, at in image.offsets.items() if each not in scratches}
    return replace(image, streams=streams, offsets=offsets | dict.fromkeys(scratches.values(), 0))
