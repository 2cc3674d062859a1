"""Arena bytes that last from one inference to the next, in a file that stock TensorFlow Lite Micro runs.

The runtime puts its kernels' scratch buffers into whatever the plan leaves free at the time. It counts a
stream's scratch as taken from the start of an inference to the last operator that lists it, in whichever
subgraph, and a CALL_ONCE counts every time. So a last operator that lists the bytes keeps them throughout.
"""

from dataclasses import replace

from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.formats.tflite.compiled import (
    ETHOS_U,
    arena_offsets,
    is_npu,
    npu_operators,
    set_arena_offsets,
)
from workers.pipeline.graph.flow import called_subgraphs
from workers.pipeline.graph.model import Model, Operator, Subgraph, Tensor
from workers.pipeline.image import KEEPER, LOADER, Stream

_CUSTOM_OPTIONS = b"\x01\x04\x01"  # the flexbuffer of the number 1, which the runtime's kernel asks for


def with_loader(model: Model, loader: Stream) -> Model:
    """The model, starting with a stream that runs once and copies its constants to the end of its scratch."""
    weights = Tensor("resident weights", "uint8", (len(loader.constants),))
    return _calling(model, LOADER, loader, {weights: loader.scratch.nbytes - weights.nbytes}, 0)


def with_keeper(model: Model, idle: Stream) -> Model:
    """The model, with the runtime kept out of the scratch of `idle`, which is added if that is needed."""
    if kept_bytes(model) >= idle.scratch.nbytes:
        return model
    return _calling(model, KEEPER, idle, {}, len(model.main.operators))


def kept_bytes(model: Model) -> int:
    """How much of the arena, from its start, the runtime takes to be in use throughout an inference."""
    offsets, last = arena_offsets(model), model.main.operators[-1:]
    while last and last[0].kind == "CALL_ONCE":
        last = called_subgraphs(last[0], model)[0].operators[-1:]
        if last and not is_npu(last[0]):
            return 0
    scratches = (npu.scratch for npu in npu_operators(model) if npu.operator in last)
    return next((each.nbytes for each in scratches if offsets.get(each) == 0), 0)


def _calling(model: Model, name: str, stream: Stream, outputs: dict[Tensor, int], position: int) -> Model:
    """With a new subgraph for the stream, which is called at that position of the main one."""
    scratch = replace(stream.scratch, name=f"{name} scratch")
    payload, constants = (
        Tensor(f"{name} {role}", "uint8", (len(data),), data=data)
        for role, data in (("command stream", stream.driver_data), ("constants", stream.constants))
    )
    # With no constants of its own, it names its commands: the driver wants an aligned address there.
    operands = [payload, constants if stream.constants else payload, scratch, stream.cache or scratch]
    graph = Subgraph(
        [], [], [Operator("CUSTOM", operands, [*outputs], None, ETHOS_U, _CUSTOM_OPTIONS)], name=name
    )
    graph.tensors = graph.used_tensors()
    operators = list(model.main.operators)
    operators.insert(position, Operator("CALL_ONCE", [], [], schema.CallOnceOptionsT(len(model.subgraphs))))
    graphs = [replace(model.main, operators=operators), *model.subgraphs[1:], graph]
    result = replace(model, subgraphs=graphs, metadata=dict(model.metadata))
    set_arena_offsets(result, arena_offsets(model) | outputs | dict.fromkeys(operands[2:], 0))
    return result
