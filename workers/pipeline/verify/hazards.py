"""The hazard check of a whole file: each command stream, and the allocation that they share with the CPU."""

from collections.abc import Iterator
from itertools import islice
from math import inf

import numpy as np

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
from workers.pipeline.execute.program import Program, Stream, check_from_error, load_program
from workers.pipeline.formats.tflite.flow import called_subgraphs
from workers.pipeline.formats.tflite.graph import Operator, Subgraph, Tensor

_SHOWN = 3
_OPERANDS_WITH_BASE_ADDRESSES = 5  # the driver is given eight, and the first three are the memories


def check_hazards(file: bytes, accelerator: str | None = None, keep_input: bool = False) -> Check:
    """With `keep_input`, overwriting an input of the model is a hazard too."""
    try:
        program = load_program(file)
        hazards = list(islice(_file_hazards(file, program, accelerator, keep_input), _SHOWN))
    except (NpuError, ModelError) as error:
        return check_from_error(error)
    if hazards:
        return Check("fail", " ".join(hazards))
    return Check("pass", f"No hazard in {len(program.kernels):,} kernels, their DMAs or the allocation.")


def overwrites_input(file: bytes) -> bool:
    """Whether an invocation changes the bytes of any of the model's inputs."""
    program = load_program(file)
    graph, offsets = program.model.main, Arena(program).offsets
    for operator in graph.operators:
        if stream := program.streams.get(operator):
            inputs = _places(graph.inputs, offsets, offsets.get(stream.npu.scratch, 0))
            if overlap(stream_writes(stream.commands), inputs):
                return True
        elif overlap(_places(_stored_outputs(operator, offsets), offsets), _places(graph.inputs, offsets)):
            return True
    return False


def _file_hazards(file: bytes, program: Program, accelerator: str | None, keep_input: bool) -> Iterator[str]:
    arena = Arena(program)
    for stream in program.streams.values():
        for fault in _container_faults(file, stream, arena, accelerator):
            yield f"The {stream.label} {fault}."
    for graph in program.model.subgraphs:
        kept = graph.inputs if keep_input and graph is program.model.main else []
        yield from _graph_hazards(graph, kept, program, arena)


def _container_faults(file: bytes, stream: Stream, arena: Arena, accelerator: str | None) -> Iterator[str]:
    npu, built_for = stream.npu, stream.payload.accelerator
    if accelerator not in (None, built_for.name):
        yield f"was built for {built_for.name}, not for {accelerator}"
    if stream.payload.config_word != built_for.config_word:
        yield f"has a config word that no {built_for.name} has"
    file_start = np.frombuffer(file, np.uint8).ctypes.data
    for tensor in (npu.payload, npu.constants):
        if tensor.data and (arena.bytes_of(tensor).ctypes.data - file_start) % ALIGNMENT:
            yield f"has its {tensor.name!r} at a place in the file that is not aligned to {ALIGNMENT} bytes"
    if arena.offsets.get(npu.scratch, 0) % ALIGNMENT:
        yield f"has its scratch at an offset that is not aligned to {ALIGNMENT} bytes"
    for tensor in (npu.inputs + npu.outputs)[:_OPERANDS_WITH_BASE_ADDRESSES]:
        if arena.offsets.get(tensor, 0) % ALIGNMENT:
            yield f"has {tensor.name!r} at an offset that the driver refuses as not aligned"
    if not stream.payload.separate_io:
        for tensor in npu.inputs + npu.outputs:
            if not tensor.is_constant and arena.offsets.get(tensor, -1) < arena.offsets.get(npu.scratch, inf):
                yield f"cannot reach {tensor.name!r}, which the allocation puts outside its scratch"


def _graph_hazards(graph: Subgraph, kept: list[Tensor], program: Program, arena: Arena) -> Iterator[str]:
    """Hazards within each operator, and tensors that it overwrites while they are still needed."""
    variables = [tensor for tensor in graph.tensors if tensor.is_variable]
    last_use = {tensor: time for time, operator in enumerate(graph.operators) for tensor in operator.inputs}
    last_use |= dict.fromkeys(graph.outputs + variables + kept, len(graph.operators))
    live = dict.fromkeys(graph.inputs + variables)
    for time, operator in enumerate(graph.operators):
        yield from _mark_writes(operator, program, arena)
        stream = program.streams.get(operator)
        # A stream may reuse an input that it has finished with. A CPU kernel expects to have both at once.
        needed_until = time + 1 if stream else time
        live = {tensor: None for tensor in live if last_use.get(tensor, -1) >= needed_until}
        own_state = {arena.offsets.get(tensor) for tensor in operator.inputs if tensor.is_variable}
        for tensor in live:
            updated = tensor in operator.outputs or (
                tensor.is_variable and arena.offsets.get(tensor) in own_state
            )
            if not updated and _is_overwritten(tensor, arena):
                label = stream.label if stream else f"CPU operator {operator.label} (number {time})"
                yield f"The {label} overwrites {tensor.name!r}, which is still needed."
        outlasting = [tensor for tensor in live if last_use[tensor] > time and not tensor.is_variable]
        outlasting += operator.outputs if operator.kind == "WHILE" else []
        for tensor in _under_called_subgraphs(outlasting, operator, program, arena):
            yield f"A subgraph of {operator.kind} (number {time}) overlaps {tensor.name!r}, a live tensor."
        live |= dict.fromkeys(operator.outputs)


def _under_called_subgraphs(
    tensors: list[Tensor], operator: Operator, program: Program, arena: Arena
) -> list[Tensor]:
    """Those whose bytes the plan also gives to a subgraph that the operator runs, at any depth."""
    called = called_subgraphs(operator, program.model)
    if not called:
        return []
    for graph in called:
        deeper = (each for inner in graph.operators for each in called_subgraphs(inner, program.model))
        called += [each for each in dict.fromkeys(deeper) if each not in called]
    theirs = [tensor for graph in called for tensor in graph.tensors if not tensor.is_variable]
    if operator.kind == "CALL_ONCE":  # its scratch spans the variables that it sets, wherever those lie
        scratches = {stream.npu.scratch for stream in program.streams.values()}
        theirs = [tensor for tensor in theirs if tensor not in scratches]
    taken = _places(theirs, arena.offsets)
    return [tensor for tensor in tensors if overlap(_places([tensor], arena.offsets), taken)]


def _places(tensors: list[Tensor], offsets: dict[Tensor, int], origin: int = 0) -> list[Access]:
    planned = (tensor for tensor in tensors if tensor in offsets and tensor.nbytes)
    return [span_access(Span(ARENA, offsets[tensor] - origin, tensor.nbytes)) for tensor in planned]


def _is_overwritten(tensor: Tensor, arena: Arena) -> bool:
    return tensor in arena.offsets and bool((arena.bytes_of(tensor) & WRITTEN).any())


def _mark_writes(operator: Operator, program: Program, arena: Arena) -> Iterator[str]:
    """Leave WRITTEN on just the bytes that the operator stores to, and yield the hazards met on the way.

    Vela passes some tensors from one stream to a later one without listing them, so bytes stay DEFINED
    until a CPU operator overwrites them.
    """
    arena.memory &= DEFINED
    if operator in program.streams:
        yield from _stream_hazards(program.streams[operator], program, arena)
        return
    for tensor in _stored_outputs(operator, arena.offsets):
        if _is_overwritten(tensor, arena):
            yield f"Two outputs of the CPU operator {operator.label} overlap at {tensor.name!r}."
        arena.bytes_of(tensor).fill(WRITTEN)


def _stored_outputs(operator: Operator, offsets: dict[Tensor, int]) -> list[Tensor]:
    """Those that a CPU operator writes in the arena."""
    in_place = offsets.get(operator.inputs[0]) if operator.kind in ALIASING_OPERATORS else None
    return [tensor for tensor in operator.outputs if offsets.get(tensor) not in (None, in_place)]


def _stream_hazards(stream: Stream, program: Program, arena: Arena) -> Iterator[str]:
    npu = stream.npu
    for tensor in npu.inputs:
        if not tensor.is_constant and tensor not in program.handed_on:
            arena.bytes_of(tensor).fill(DEFINED)
    with arena.regions(npu) as states:
        for hazard in find_hazards(stream.commands, stream.payload.accelerator, states):
            yield f"In {stream.label}, {hazard}."
    for tensor in stream.completes:
        if not (arena.bytes_of(tensor) & DEFINED).all():
            yield f"The {stream.label} leaves part of its output {tensor.name!r} unwritten."
