"""The tensors that a source model computes, and how faithfully a compiler can be expected to compute each."""

import numpy as np

from workers.npu.memory import Array
from workers.pipeline.graph.flow import live_operators, producers
from workers.pipeline.graph.model import Operator, Subgraph, Tensor

WEIGHTED = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"}
MOVES = {
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "REVERSE_V2", "GATHER"),
    *("PAD", "PADV2", "MIRROR_PAD", "CONCATENATION", "PACK", "TILE", "BROADCAST_TO"),
    *("SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "UNPACK"),
    *("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"),
}
_SELECTIONS = {
    *("MAX_POOL_2D", "MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN"),
    *("RESIZE_NEAREST_NEIGHBOR", "SELECT", "SELECT_V2", "RELU"),
}


class Layers:
    def __init__(self, graph: Subgraph) -> None:
        self.graph = graph
        self.producers = producers(live_operators(graph))
        self.tensors = [tensor for tensor in self.producers if tensor.nbytes]  # in running order
        self.numbers = {tensor: number for number, tensor in enumerate(self.tensors)}
        # Those that are more than a rearrangement of others.
        self.computing = [tensor for tensor in self.tensors if not self.is_move(tensor)]
        self.varying = set(graph.inputs)  # the others can be worked out when the model is compiled
        # A rewrite may compute these in columns, which are not located: one piece says nothing of the rest.
        self.made_in_lines: set[Tensor] = set()
        for tensor, operator in self.producers.items():
            if operator.kind in ("AVERAGE_POOL_2D", "RESIZE_BILINEAR") or (
                operator.kind in MOVES and not self.made_in_lines.isdisjoint(operator.inputs)
            ):
                self.made_in_lines.add(tensor)
            if operator.kind == "READ_VARIABLE" or (
                operator.kind != "SHAPE" and not self.varying.isdisjoint(operator.inputs)
            ):
                self.varying.add(tensor)

    def is_move(self, tensor: Tensor) -> bool:
        return tensor in self.producers and self.producers[tensor].kind in MOVES

    def steps(self, tensor: Tensor, expected: Array, errors: Array) -> float:
        """The largest error in quantisation steps. A float tensor counts as if it had 8 bits."""
        step, operator = 1.0, self.producers.get(tensor)
        if operator and operator.kind == "DEQUANTIZE" and (quantization := operator.inputs[0].quantization):
            step = quantization.scale
        elif tensor.is_float:
            step = float(np.abs(expected[np.isfinite(expected)]).max(initial=0)) / 127
        return round(float(errors.max(initial=0)) / (step or 1), 2)


def is_exact(operator: Operator) -> bool:
    """Whether it does not round, or Vela's arithmetic is known to be exactly the reference's."""
    output = operator.outputs[0]
    if operator.kind in MOVES or operator.kind in _SELECTIONS:
        operands = [each for each in operator.inputs if each.dtype == output.dtype and each.nbytes]
        return all(each.quantization == output.quantization for each in operands)
    return operator.kind in ("CONV_2D", "DEPTHWISE_CONV_2D") and output.dtype == "int8"
