"""The hazards of bytes that last between inferences: resident weights, and those of other models."""

from collections.abc import Iterator

from workers.npu.commands import ARENA, Span
from workers.npu.hazards.access import overlap, span_access
from workers.npu.hazards.operation import stream_writes
from workers.pipeline.graph.flow import called_subgraphs
from workers.pipeline.image import Berth, Image, KeepingContainer


def resident_hazards(image: Image) -> Iterator[str]:
    """The check of each stream finds a read of weights that were never loaded. This finds their loss."""
    weights, offsets, model = image.resident, image.offsets, image.model
    if weights is None:
        return
    if weights not in offsets:
        yield "The resident weights have no place in the allocation."
        return
    start, end = offsets[weights], offsets[weights] + weights.nbytes
    first = model.main.operators[0]
    if first.kind != "CALL_ONCE" or called_subgraphs(first, model) != [image.loader]:
        yield "The resident weights are not loaded at the start of the first inference."
    for number, (operator, stream) in enumerate(image.streams.items()):
        origin, writes = offsets.get(stream.scratch, 0), stream_writes(stream.commands)
        if weights not in operator.outputs:
            if overlap(writes, [span_access(Span(ARENA, start - origin, weights.nbytes))]):
                yield f"The ethos-u operator {number} overwrites resident weights, which must last."
        elif any(
            each.region != ARENA or each.start + origin < start or each.end + origin > end for each in writes
        ):
            yield "The stream that loads the resident weights writes outside them."
    for tensor in model.tensors():
        at = offsets.get(tensor)
        if tensor is not weights and at is not None and max(at, start) < min(at + tensor.nbytes, end):
            yield f"The allocation puts {tensor.name!r} among the resident weights."
    if not isinstance(image.container, KeepingContainer) or image.container.kept_bytes() < end:
        yield "The runtime may put a kernel's scratch buffer among the resident weights."


def berth_hazards(image: Image, berth: Berth) -> Iterator[str]:
    """Whether the model could spoil what another one keeps, or have its own spoilt."""
    others = [
        Span(ARENA, berth.shared, berth.start - berth.shared),
        Span(ARENA, berth.end, berth.total - berth.end),
    ]
    others = [each for each in others if each.length]
    for number, stream in enumerate(image.streams.values()):
        origin = image.offsets.get(stream.scratch, 0)
        foreign = [span_access(each._replace(address=each.address - origin)) for each in others]
        if overlap(stream_writes(stream.commands), foreign):
            yield f"The ethos-u operator {number} writes in another model's part of the arena."
    for tensor in filter(image.offsets.__contains__, image.model.tensors()):
        start, end = image.offsets[tensor], image.offsets[tensor] + tensor.nbytes
        is_shared = end <= berth.shared and not tensor.is_variable and tensor is not image.resident
        if start < end and not is_shared and not berth.start <= start < end <= berth.end:
            yield f"The allocation puts {tensor.name!r} where another model may overwrite it."
    if not isinstance(image.container, KeepingContainer) or image.container.kept_bytes() < berth.total:
        yield "The runtime may put a kernel's scratch buffer in another model's part of the arena."
