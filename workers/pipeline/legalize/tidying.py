"""Edits that every source gets before it is compiled, since they would make Vela's output wrong."""

from collections.abc import Mapping
from dataclasses import replace

from workers.pipeline.formats.tflite.compiled import ARENA_PLAN
from workers.pipeline.graph.model import Operator, Tensor
from workers.pipeline.legalize.draft import Draft
from workers.pipeline.legalize.recipe import Recipe


def tidy(draft: Draft) -> None:
    _drop_stale_plan(draft)
    _drop_false_signatures(draft)
    _note_unreadable_names(draft)
    _count_first_axis_from_front(draft)
    copy_constant_outputs(draft, {})


def _drop_stale_plan(draft: Draft) -> None:
    """Regor would copy it to the output in place of the plan that its commands rely on."""
    if draft.model.metadata.pop(ARENA_PLAN, None) is not None:
        draft.notes.append(f"Dropped the source's {ARENA_PLAN}, which does not apply to the compiled model.")


def _drop_false_signatures(draft: Draft) -> None:
    """Regor believes a tensor's shape signature, and runtimes its shape."""
    tensors = [tensor for tensor in draft.model.tensors() if _contradicts(tensor)]
    if tensors:
        first = tensors[0]
        others = f", and likewise for {len(tensors) - 1} more" if len(tensors) > 1 else ""
        draft.notes.append(
            f"Used the shape {list(first.shape)} of tensor {first.name!r}, not its contradicting "
            f"signature {list(first.signature or ())}{others}."
        )
    for tensor in tensors:
        tensor.signature = None


def _note_unreadable_names(draft: Draft) -> None:
    """Regor fails on a name that is not UTF-8. Reading replaced such bytes, so writing mends them."""
    if any("\ufffd" in tensor.name for tensor in draft.model.tensors()):
        draft.notes.append("Replaced the bytes in tensor names that are not valid UTF-8.")


def _count_first_axis_from_front(draft: Draft) -> None:
    """Regor fails on a SPLIT whose axis is minus the rank."""
    for operator in draft.model.operators():
        if operator.kind != "SPLIT" or len(operator.inputs) != 2:
            continue
        given, rank = operator.inputs[0], len(operator.inputs[1].shape)
        if given.is_constant and given.dtype == "int32" and given.values.ravel().tolist() == [-rank] != [0]:
            operator.inputs[0] = replace(given, name=f"{operator.name}/axis", data=bytes(4))
            draft.notes.append(f"Gave SPLIT {operator.name!r} its axis as 0, which is the same as {-rank}.")


def copy_constant_outputs(draft: Draft, folded: Mapping[Tensor, Operator]) -> None:
    """Regor drops the contents of an output that is a constant, so have an operator copy them there."""
    graph = draft.model.main
    for output in dict.fromkeys(tensor for tensor in graph.outputs if tensor.is_constant):
        contents = replace(output, name=f"{output.name}/value", shape=output.shape or (1,), signature=None)
        output.data = None
        copies = Recipe(output).finish(contents).operators
        draft.sources.update(dict.fromkeys(copies, folded.get(output) or graph.operators[-1]))
        graph.operators = copies + graph.operators


def _contradicts(tensor: Tensor) -> bool:
    if tensor.signature is None or tensor.signature == tensor.shape:
        return False
    if len(tensor.signature) != len(tensor.shape):
        return True
    batch, *rest = tensor.signature
    believed = (1 if batch == -1 else batch, *rest)
    return any(size not in (-1, actual) for size, actual in zip(believed, tensor.shape, strict=True))
