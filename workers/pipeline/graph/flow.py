"""Questions about how data flows through a subgraph."""

from collections.abc import Collection, Iterable

from workers.pipeline.graph.errors import damaged
from workers.pipeline.graph.model import Model, Operator, Subgraph, Tensor

SHAPED_BY_DATA = {
    *("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"),
    *("RANGE", "SEGMENT_SUM", "UNIQUE", "WHERE"),
}
_SUBGRAPH_OPTIONS = {
    "CALL_ONCE": ("initSubgraphIndex",),
    "IF": ("thenSubgraphIndex", "elseSubgraphIndex"),
    "WHILE": ("condSubgraphIndex", "bodySubgraphIndex"),
}


def producers(operators: Iterable[Operator]) -> dict[Tensor, Operator]:
    return {tensor: operator for operator in operators for tensor in operator.outputs}


def called_subgraphs(operator: Operator, model: Model) -> list[Subgraph]:
    indices = [getattr(operator.options, name, -1) for name in _SUBGRAPH_OPTIONS.get(operator.kind, ())]
    if not all(0 <= index < len(model.subgraphs) for index in indices):
        raise damaged(f"{operator.kind} calls a subgraph that is not there")
    return [model.subgraphs[index] for index in indices]


def live_operators(graph: Subgraph) -> list[Operator]:
    """The operators that an output depends on, and those with only an effect, like ASSIGN_VARIABLE."""
    needed = set(graph.outputs)
    live = []
    for operator in reversed(graph.operators):
        if not operator.outputs or not needed.isdisjoint(operator.outputs):
            needed.update(operator.inputs)
            live.append(operator)
    return live[::-1]


def region(operators: Collection[Operator], outputs: Iterable[Tensor]) -> Subgraph:
    """Some operators, in running order, as a graph whose inputs are whatever they do not compute."""
    computed = producers(operators)
    operands = dict.fromkeys(tensor for operator in operators for tensor in operator.inputs)
    inputs = [
        each for each in operands if each not in computed and not each.is_constant and not each.is_variable
    ]
    return Subgraph(inputs, list(outputs), list(operators))


def is_edge_conversion(operator: Operator, graph: Subgraph) -> bool:
    """Whether the operator quantises a float input of the graph, or dequantises a float output."""
    if operator.kind == "QUANTIZE":
        return any(tensor.is_float and tensor in graph.inputs for tensor in operator.inputs)
    return operator.kind == "DEQUANTIZE" and any(tensor in graph.outputs for tensor in operator.outputs)


def shaped_by_data(operators: Iterable[Operator]) -> set[Tensor]:
    """The tensors whose shapes may change from one input to the next."""
    varying: set[Tensor] = set()
    for operator in operators:
        if operator.kind in SHAPED_BY_DATA or not varying.isdisjoint(operator.inputs):
            varying.update(operator.outputs)
    return varying
