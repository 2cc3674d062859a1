"""The hazard check of a whole file: each command stream, and the allocation that they share with the CPU."""

from collections.abc import Iterable, Iterator
from itertools import islice
from math import inf

import numpy as np
from numpy.typing import NDArray

from farm.spec.build import Check
from farm.spec.errors import ModelError
from workers.npu.commands import ARENA, Span
from workers.npu.errors import NpuError
from workers.npu.hazards.access import Access, overlap, span_access
from workers.npu.hazards.check import find_hazards
from workers.npu.hazards.layout import ALIGNMENT
from workers.npu.hazards.memory import DEFINED, WRITTEN
from workers.npu.hazards.operation import stream_writes
from workers.pipeline.execute.arena import ALIASING_OPERATORS, Arena
from workers.pipeline.graph.flow import called_subgraphs
from workers.pipeline.graph.model import Operator, Subgraph, Tensor
from workers.pipeline.image import Image, Stream
from workers.pipeline.verify.errors import check_from_error
from workers.pipeline.verify.resident import resident_hazards

_SHOWN = 3
_OPERANDS_WITH_BASE_ADDRESSES = 5  # the driver is given eight, and the first three are the memories


def check_hazards(image: Image, accelerator: str | None = None, keep_input: bool = False) -> Check:
    """With `keep_input`, overwriting an input of the model is a hazard too."""
    try:
        hazards = list(islice(_file_hazards(image, accelerator, keep_input), _SHOWN))
    except (NpuError, ModelError) as error:
        return check_from_error(error)
    if hazards:
        return Check("fail", " ".join(hazards))
    return Check("pass", f"No hazard in {len(image.kernels):,} kernels, their DMAs or the allocation.")


def overwrites_input(image: Image) -> bool:
    return bool(overwritten_inputs(image))


def overwritten_inputs(image: Image) -> set[int]:
    """The positions of the model's inputs whose bytes an invocation changes."""
    graph, offsets, found = image.model.main, Arena(image).offsets, set()
    for operator in graph.operators:
        if stream := image.streams.get(operator):
            writes, origin = list(stream_writes(stream.commands)), offsets.get(stream.scratch, 0)
        else:
            writes, origin = _places(_stored_outputs(operator, offsets), offsets), 0
        found |= {
            n for n, each in enumerate(graph.inputs) if overlap(writes, _places([each], offsets, origin))
        }
    return found


def _file_hazards(image: Image, accelerator: str | None, keep_input: bool) -> Iterator[str]:
    if faults := image.container.faults():
        yield from faults
        return
    arena = Arena(image)
    for operator, stream in image.streams.items():
        for fault in _driver_faults(operator, stream, arena, accelerator):
            yield f"The {_label(operator, image)} {fault}."
    yield from resident_hazards(image)
    for graph in sorted(image.model.subgraphs, key=lambda each: each is not image.loader):
        kept = graph.inputs if keep_input and graph is image.model.main else []
        yield from _graph_hazards(graph, kept, image, arena)


def _label(operator: Operator, image: Image) -> str:
    return f"ethos-u operator {list(image.streams).index(operator)}"


def _driver_faults(
    operator: Operator, stream: Stream, arena: Arena, accelerator: str | None
) -> Iterator[str]:
    built_for = stream.payload.accelerator
    if accelerator not in (None, built_for.name):
        yield f"was built for {built_for.name}, not for {accelerator}"
    if stream.payload.config_word != built_for.config_word:
        yield f"has a config word that no {built_for.name} has"
    if arena.offsets.get(stream.scratch, 0) % ALIGNMENT:
        yield f"has its scratch at an offset that is not aligned to {ALIGNMENT} bytes"
    for tensor in (operator.inputs + operator.outputs)[:_OPERANDS_WITH_BASE_ADDRESSES]:
        if arena.offsets.get(tensor, 0) % ALIGNMENT:
            yield f"has {tensor.name!r} at an offset that the driver refuses as not aligned"
    if not stream.payload.separate_io:
        for tensor in operator.inputs + operator.outputs:
            if not tensor.is_constant and arena.offsets.get(tensor, -1) < arena.offsets.get(
                stream.scratch, inf
            ):
                yield f"cannot reach {tensor.name!r}, which the allocation puts outside its scratch"


def _graph_hazards(graph: Subgraph, kept: list[Tensor], image: Image, arena: Arena) -> Iterator[str]:
    """Hazards within each operator, and tensors that it overwrites while they are still needed."""
    variables = [tensor for tensor in graph.tensors if tensor.is_variable]
    last_use = {tensor: time for time, operator in enumerate(graph.operators) for tensor in operator.inputs}
    last_use |= dict.fromkeys(graph.outputs + variables + kept, len(graph.operators))
    live = dict.fromkeys(graph.inputs + variables)
    gaps = _Gaps(arena)
    begun: dict[Tensor, Operator] = {}  # outputs that need be whole only when the CPU reads them
    for time, operator in enumerate(graph.operators):
        stream = image.streams.get(operator)
        if not stream:
            yield from _unwritten(
                {each: begun.pop(each) for each in operator.inputs if each in begun}, image, arena
            )
        yield from _mark_writes(operator, image, arena)
        # A stream may reuse an input that it has finished with. A CPU kernel expects to have both at once.
        needed_until = time + 1 if stream else time
        live = {tensor: None for tensor in live if last_use.get(tensor, -1) >= needed_until}
        own_state = {arena.offsets.get(tensor) for tensor in operator.inputs if tensor.is_variable}
        for tensor in live:
            updated = tensor in operator.outputs or (
                tensor.is_variable and arena.offsets.get(tensor) in own_state
            )
            if not updated and _is_overwritten(tensor, arena) and not (stream and gaps.fill(tensor)):
                label = (
                    _label(operator, image) if stream else f"CPU operator {operator.label} (number {time})"
                )
                yield f"The {label} overwrites {tensor.name!r}, which is still needed."
        outlasting = [tensor for tensor in live if last_use[tensor] > time and not tensor.is_variable]
        outlasting += operator.outputs if operator.kind == "WHILE" else []
        for tensor in _under_called_subgraphs(outlasting, operator, image, arena):
            yield f"A subgraph of {operator.kind} (number {time}) overlaps {tensor.name!r}, a live tensor."
        if stream:
            gaps.note(operator, live)
            completed = dict.fromkeys(image.completed[operator], operator)
            begun |= {each: completed.pop(each) for each in list(completed) if each in gaps.unfilled}
            yield from _unwritten(completed, image, arena)
        live |= dict.fromkeys(operator.outputs)
    yield from _unwritten({each: begun[each] for each in graph.outputs if each in begun}, image, arena)


def _unwritten(outputs: dict[Tensor, Operator], image: Image, arena: Arena) -> Iterator[str]:
    for tensor, operator in outputs.items():
        if not (arena.bytes_of(tensor) & DEFINED).all():
            yield f"The {_label(operator, image)} leaves part of its output {tensor.name!r} unwritten."


class _Gaps:
    """Vela 3 lists a concatenation as an output of the first stream that writes to it, and no other."""

    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self.unfilled: dict[Tensor, NDArray[np.bool_]] = {}

    def note(self, operator: Operator, live: Iterable[Tensor]) -> None:
        """Remember the outputs that a stream has only begun, unless another tensor may hold the rest."""
        offsets = self._arena.offsets
        others = _places([*live, *operator.inputs], offsets)
        for tensor in filter(offsets.__contains__, operator.outputs):
            written = self._written(tensor)
            if written.any() and not written.all() and not overlap(_places([tensor], offsets), others):
                self.unfilled[tensor] = ~written

    def fill(self, tensor: Tensor) -> bool:
        """Whether the latest stream wrote only to the tensor's gaps, which then count as filled."""
        written, unfilled = self._written(tensor), self.unfilled.get(tensor)
        if unfilled is None or (written & ~unfilled).any():
            return False
        unfilled &= ~written
        return True

    def _written(self, tensor: Tensor) -> NDArray[np.bool_]:
        return (self._arena.bytes_of(tensor) & WRITTEN).astype(bool)


def _under_called_subgraphs(
    tensors: list[Tensor], operator: Operator, image: Image, arena: Arena
) -> list[Tensor]:
    """Those whose bytes the plan also gives to a subgraph that the operator runs, at any depth."""
    called = called_subgraphs(operator, image.model)
    if not called:
        return []
    for graph in called:
        deeper = (each for inner in graph.operators for each in called_subgraphs(inner, image.model))
        called += [each for each in dict.fromkeys(deeper) if each not in called]
    theirs = [tensor for graph in called for tensor in graph.tensors if not tensor.is_variable]
    if operator.kind != "CALL_ONCE":  # whose scratch spans the variables that it sets, wherever those lie
        steps = (each for graph in called for each in graph.operators)
        theirs += [image.streams[each].scratch for each in steps if each in image.streams]
    taken = _places(theirs, arena.offsets)
    return [tensor for tensor in tensors if overlap(_places([tensor], arena.offsets), taken)]


def _places(tensors: list[Tensor], offsets: dict[Tensor, int], origin: int = 0) -> list[Access]:
    planned = (tensor for tensor in tensors if tensor in offsets and tensor.nbytes)
    return [span_access(Span(ARENA, offsets[tensor] - origin, tensor.nbytes)) for tensor in planned]


def _is_overwritten(tensor: Tensor, arena: Arena) -> bool:
    return tensor in arena.offsets and bool((arena.bytes_of(tensor) & WRITTEN).any())


def _mark_writes(operator: Operator, image: Image, arena: Arena) -> Iterator[str]:
    """Leave WRITTEN on just the bytes that the operator stores to, and yield the hazards met on the way.

    Vela passes some tensors from one stream to a later one without listing them, so bytes stay DEFINED
    until a CPU operator overwrites them.
    """
    arena.memory &= DEFINED
    if operator in image.streams:
        yield from _stream_hazards(operator, image, arena)
        return
    for tensor in _stored_outputs(operator, arena.offsets):
        if _is_overwritten(tensor, arena):
            yield f"Two outputs of the CPU operator {operator.label} overlap at {tensor.name!r}."
        arena.bytes_of(tensor).fill(WRITTEN)


def _stored_outputs(operator: Operator, offsets: dict[Tensor, int]) -> list[Tensor]:
    """Those that a CPU operator writes in the arena."""
    in_place = offsets.get(operator.inputs[0]) if operator.kind in ALIASING_OPERATORS else None
    return [tensor for tensor in operator.outputs if offsets.get(tensor) not in (None, in_place)]


def _stream_hazards(operator: Operator, image: Image, arena: Arena) -> Iterator[str]:
    stream = image.streams[operator]
    if image.container.isolates_streams:
        arena.memory.fill(0)
    for tensor in operator.inputs:
        if not tensor.is_constant and tensor not in image.handed_on:
            arena.bytes_of(tensor).fill(DEFINED)
    with arena.regions(operator, stream) as states:
        for hazard in find_hazards(stream.commands, stream.payload.accelerator, states):
            yield f"In {_label(operator, image)}, {hazard}."
