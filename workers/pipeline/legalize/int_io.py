"""`--int-io`: the firmware passes integers, and the float conversions at the model's edges go."""

from workers.pipeline.formats.tflite.flow import producers
from workers.pipeline.formats.tflite.graph import Operator, Tensor
from workers.pipeline.legalize.draft import Draft


def use_integer_edges(draft: Draft) -> None:
    graph = draft.model.main
    for edge in [tensor for tensor in graph.inputs if tensor.is_float and tensor not in graph.outputs]:
        readers = [operator for operator in graph.operators if edge in operator.inputs]
        results = [operator.outputs[0] for operator in readers if operator.kind == "QUANTIZE"]
        if len(results) == len(readers) and len({(each.dtype, each.quantization) for each in results}) == 1:
            _merge(draft, edge, results, readers, "Input")
        else:
            draft.notes.append(f"Input {edge.name!r} stays float: the model does not simply quantise it.")
    for edge in [tensor for tensor in dict.fromkeys(graph.outputs) if tensor.is_float]:
        writer = producers(graph.operators).get(edge)
        is_read = any(edge in operator.inputs for operator in graph.operators)
        if writer and writer.kind == "DEQUANTIZE" and not is_read and _is_inner(draft, writer.inputs[0]):
            _merge(draft, edge, writer.inputs[:1], [writer], "Output")
        else:
            draft.notes.append(f"Output {edge.name!r} stays float: the model does not simply dequantise it.")


def _is_inner(draft: Draft, tensor: Tensor) -> bool:
    graph = draft.model.main
    return bool(tensor.quantization) and not tensor.is_constant and tensor not in graph.inputs + graph.outputs


def _merge(
    draft: Draft, edge: Tensor, integers: list[Tensor], conversions: list[Operator], role: str
) -> None:
    """The edge keeps its name and place, and takes over the type and the uses of the integer tensors."""
    graph = draft.model.main
    edge.dtype, edge.quantization = integers[0].dtype, integers[0].quantization
    graph.operators = [operator for operator in graph.operators if operator not in conversions]
    for operands in (graph.outputs, *(each for op in graph.operators for each in (op.inputs, op.outputs))):
        operands[:] = [edge if tensor in integers else tensor for tensor in operands]
    for signature in draft.model.signatures:
        signature.outputs = {
            name: edge if each in integers else each for name, each in signature.outputs.items()
        }
    draft.folded.update(dict.fromkeys(conversions, "int-io"))
    if quantization := edge.quantization:
        draft.notes.append(
            f"{role} {edge.name!r} is now {edge.dtype}, with scale {quantization.scale:.9g} and zero point "
            f"{quantization.zero_point}: real = scale * (integer - zero point)."
        )
