"""Keeps single operators on the CPU. Regor ignores only whole kinds, but takes no custom operator."""

from collections.abc import Collection
from dataclasses import replace

from workers.pipeline.formats.tflite.graph import Model, Operator, Subgraph, Tensor
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.write import write_model

_DISGUISE = "npu-farm/cpu/"


def disguised(model: Model, held: Collection[Operator]) -> Model:
    """The model with each held operator as a custom one, whose options say what it really is.

    Its booleans pass for bytes, since Regor converts a boolean on the NPU whoever computes it. So whatever
    else touches them is held too.
    """
    operands = (tensor for operator in held for tensor in operator.inputs + operator.outputs)
    masks = {
        each: replace(each, name=_DISGUISE + each.name, dtype="int8")
        for each in operands
        if each.dtype == "bool"
    }

    def masked(tensors: list[Tensor]) -> list[Tensor]:
        return [masks.get(tensor, tensor) for tensor in tensors]

    def masked_by_name(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: masks.get(tensor, tensor) for name, tensor in tensors.items()}

    def disguise(operator: Operator) -> Operator:
        if operator not in held and masks.keys().isdisjoint(operator.inputs + operator.outputs):
            return operator
        bare = replace(operator, inputs=[], outputs=[], intermediates=[])
        identity = write_model(Model([Subgraph([], [], [bare])]))
        inputs, outputs = masked(operator.inputs), masked(operator.outputs)
        return Operator("CUSTOM", inputs, outputs, None, _DISGUISE, identity, 1, operator.intermediates)

    def disguise_all(graph: Subgraph) -> Subgraph:
        operators = [*map(disguise, graph.operators)]
        return Subgraph(
            masked(graph.inputs), masked(graph.outputs), operators, masked(graph.tensors), graph.name
        )

    signatures = [
        replace(each, inputs=masked_by_name(each.inputs), outputs=masked_by_name(each.outputs))
        for each in model.signatures
    ]
    return replace(model, subgraphs=[*map(disguise_all, model.subgraphs)], signatures=signatures)


def reveal(model: Model) -> bool:
    """Undo the disguise in a model or in its build, and return whether there was one."""
    held = [operator for operator in model.operators() if operator.custom_code == _DISGUISE]
    for operator in held:
        for real in read_model(operator.custom_options or b"").operators():
            operator.kind, operator.options, operator.version = real.kind, real.options, real.version
            operator.custom_code, operator.custom_options = real.custom_code, real.custom_options
    for tensor in model.tensors() if held else ():
        if tensor.name.startswith(_DISGUISE):
            tensor.name, tensor.dtype = tensor.name.removeprefix(_DISGUISE), "bool"
    return bool(held)
