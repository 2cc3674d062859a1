"""Repairs of what Regor gets wrong about state, subgraphs and the operators that it leaves to the CPU."""

from collections.abc import Iterator
from dataclasses import replace

from ai_edge_litert import schema_py_generated as schema

from farm.spec.errors import ModelError
from workers.npu.rounding import round_up
from workers.pipeline.formats.tflite.compiled import (
    NpuOperator,
    arena_offsets,
    caches,
    is_npu,
    npu_operators,
    set_arena_offsets,
)
from workers.pipeline.formats.tflite.flow import called_subgraphs
from workers.pipeline.formats.tflite.graph import ABSENT, Model, Operator, Subgraph, Tensor
from workers.pipeline.formats.tflite.reserve import scratch_buffers


def may_need_repair(compiled: Model) -> bool:
    """Whether Regor's output has state, or operators on the CPU."""
    return not all(map(is_npu, compiled.operators())) or any(_states(compiled.main))


def repair(compiled: Model, source: Model, originals: dict[Operator, Operator], alignment: int) -> list[str]:
    """Edit Regor's output, and say what was done. `originals` has the source of each CPU operator."""
    stateful = set(_with_state_on_npu(compiled, source, set(originals.values())))
    return [
        *_initialise_first(compiled.main),
        *_restore_absent_inputs(originals),
        *_separate_subgraphs(compiled, stateful, alignment),
        *_keep_state_alive(compiled),
        *_let_reset_clear_state(compiled, stateful),
    ]


def _initialise_first(graph: Subgraph) -> Iterator[str]:
    """Move CALL_ONCE, which sets the state, to the start. It has no operands, so Regor may put it late."""
    before = graph.operators
    graph.operators = sorted(before, key=lambda operator: operator.kind != "CALL_ONCE")
    if graph.operators != before:
        yield "Moved CALL_ONCE back to the start: Vela put it after the state is first read."


def _restore_absent_inputs(sources: dict[Operator, Operator]) -> Iterator[str]:
    """Put back the gaps of unused optional inputs. Regor closes them, but kernels count positions."""
    restored = set()
    for copy, source in sources.items():
        if len(source.inputs) > len(copy.inputs) == len(source.inputs) - source.inputs.count(ABSENT):
            present = iter(copy.inputs)
            copy.inputs = [ABSENT if tensor is ABSENT else next(present) for tensor in source.inputs]
            restored.add(copy.label)
    if restored:
        yield f"Kept the places of unused optional inputs, which Vela drops: {', '.join(sorted(restored))}."


def _separate_subgraphs(model: Model, stateful: set[Subgraph], alignment: int) -> Iterator[str]:
    """Give each subgraph its own part of the arena. Regor plans all from 0, over their callers' tensors.

    A stream's addresses count from its scratch tensor, so a subgraph's plan can move as a whole. A `stateful`
    one must leave resource variables where the main graph reads them, which Regor gets right only by chance.
    """
    callers = {graph: each.kind for each in model.operators() for graph in called_subgraphs(each, model)}
    if not callers:
        return
    offsets, outside, end, has_moved = arena_offsets(model), caches(model), 0, False
    homes = {state.name: offsets[state] for state in _states(model.main) if state in offsets}
    scratches = {npu.scratch for npu in npu_operators(model)}
    for graph in model.subgraphs:
        planned = [each for each in graph.tensors if each in offsets and each not in outside]
        if graph in callers and any(tensor.nbytes for tensor in planned):
            if graph in stateful and callers[graph] != "CALL_ONCE":
                raise ModelError(
                    f"Vela puts the tensors of a {callers[graph]} that uses variables over those of its "
                    "caller. Pass the state in and out of that operator instead."
                )
            astray = any(offsets[each] != homes.get(each.name) for each in set(planned) - scratches)
            if graph not in stateful or astray:
                offsets |= {tensor: offsets[tensor] + round_up(end, alignment) for tensor in planned}
                has_moved = True
            if graph in stateful and astray:
                for state in (each for each in planned if each.name in homes):
                    offsets[_reshaped(state, state.name, graph)] = homes[state.name]
                yield (
                    "Added a RESHAPE that copies each variable's first value to where it is read: Vela wrote "
                    "it elsewhere. The firmware's resolver needs RESHAPE."
                )
        end = max([end, *(offsets[tensor] + tensor.nbytes for tensor in planned)])
    if has_moved:
        set_arena_offsets(model, offsets)
        yield "Gave each subgraph its own part of the arena: Vela puts it over its caller's tensors."


def _reshaped(tensor: Tensor, name: str, graph: Subgraph) -> Tensor:
    """The same values in a new tensor, at the end of the graph. The runtime copies them if they move."""
    result = replace(tensor, name=name, is_variable=False)
    graph.operators.append(
        Operator("RESHAPE", [tensor], [result], schema.ReshapeOptionsT(list(tensor.shape)))
    )
    graph.tensors.append(result)
    return result


def _keep_state_alive(model: Model) -> Iterator[str]:
    """Protect state from TensorFlow Lite Micro, which lends kernels a tensor's bytes after its last use.

    A RESHAPE onto itself at the end of the graph is a use, and copies nothing.
    """
    graph = model.main
    borrowers = [time for time, operator in enumerate(graph.operators) if _may_borrow(operator)]
    states = list(_states(graph)) if borrowers else []
    if not states:
        return
    offsets = arena_offsets(model)
    later = {tensor for operator in graph.operators[borrowers[-1] :] for tensor in operator.inputs}
    held = [
        range(offsets[each], offsets[each] + each.nbytes)
        for each in (later | set(graph.outputs)) - caches(model)
        if each in offsets
    ]
    exposed = {
        offsets[state]: state
        for state in states
        if state in offsets
        and not any(offsets[state] in span and offsets[state] + state.nbytes <= span.stop for span in held)
    }
    for offset, state in exposed.items():
        offsets[_reshaped(state, f"{state.name}/kept", graph)] = offset
    if exposed:
        set_arena_offsets(model, offsets)
        yield (
            "Added a RESHAPE that copies nothing for each tensor of state, which the runtime would otherwise "
            "let a later CPU operator overwrite. The firmware's resolver needs RESHAPE."
        )


def _let_reset_clear_state(model: Model, stateful: set[Subgraph]) -> Iterator[str]:
    """Mark the state on the NPU as variables, which the runtime clears at start-up and in Reset().

    Regor makes it plain tensors. An operator that updates a variable must also have it as an input.
    """
    if model.main not in stateful:
        return
    streams, offsets = [each for each in model.main.operators if is_npu(each)], arena_offsets(model)
    read_on_npu = {tensor for stream in streams for tensor in stream.inputs}
    states = [
        each for each in dict.fromkeys(_states(model.main)) if each in read_on_npu and not each.is_variable
    ]
    for state in states:
        state.is_variable = True
        for stream in streams:
            places = {(tensor.name, offsets.get(tensor)) for tensor in stream.outputs}
            if (state.name, offsets.get(state)) in places and state not in stream.inputs:
                stream.inputs.append(state)
    if states:
        yield "Marked the state on the NPU as variables, so that the runtime's Reset() clears it."


def _may_borrow(operator: Operator) -> bool:
    return operator.kind in ("CUSTOM", "IF", "WHILE") or bool(scratch_buffers(operator))


def _states(graph: Subgraph) -> Iterator[Tensor]:
    """The tensors that are read before they are written: variables, and resource variables on the NPU."""
    written = set(graph.inputs)
    for operator in graph.operators:
        operands = NpuOperator.of(operator).inputs if is_npu(operator) else operator.inputs
        yield from (each for each in operands if each not in written and not each.is_constant and each.nbytes)
        written.update(operator.outputs)


def _with_state_on_npu(compiled: Model, source: Model, on_cpu: set[Operator]) -> Iterator[Subgraph]:
    for graph, original in zip(compiled.subgraphs, source.subgraphs, strict=True):
        accesses = [each for each in original.operators if each.kind in ("READ_VARIABLE", "ASSIGN_VARIABLE")]
        if any(map(is_npu, graph.operators)) and not on_cpu.issuperset(accesses):
            yield graph
