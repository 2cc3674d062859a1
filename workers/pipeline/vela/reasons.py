"""Regor's reason for each operator that it leaves to the CPU, and what a user can change."""

import re

from workers.pipeline.graph.flow import is_edge_conversion
from workers.pipeline.graph.model import Operator, Subgraph

_REFUSAL = re.compile(r"Warning \(supported operators\) operator: (\w+), ofm: '(.*)'\n(?:Reason: (.*)\n)?")

_STATE = (
    "Keep the state outside the model, as inputs and outputs, if this costs too much; it only copies data."
)
_ADVICE = {
    "ARG_MAX": "Export it with 32-bit indices, or take the arg max in the firmware.",
    "ASSIGN_VARIABLE": _STATE,
    "ARG_MIN": "Export it with 32-bit indices, or take the arg min in the firmware.",
    "BATCH_MATMUL": "On Ethos-U55 and U65, quantise both operands to int8.",
    "CONV_3D": "Write it as CONV_2D, with the frames of each window side by side in the channels.",
    "L2_NORMALIZATION": "If it ends the model, cut it off, and normalise in the firmware.",
    "LOG_SOFTMAX": "If it ends the model, cut it off, which keeps the ranking, or use SOFTMAX.",
    "SOFTMAX": "Give its result the type of its input.",
    "CALL_ONCE": _STATE,
    "CUSTOM": "Register its kernel in the firmware, or cut the model before it and do that work in code.",
    "GATHER": "Use constant indices, or slices.",
    "GATHER_ND": "Use constant indices, or do this look-up in the firmware.",
    "READ_VARIABLE": _STATE,
    "RESIZE_BILINEAR": "Resize by 2, 4 or 8, or to a constant size with the quantisation of its input.",
    "RESIZE_NEAREST_NEIGHBOR": "Resize by a whole factor on each axis.",
    "SHAPE": "Give the tensor a shape that does not depend on the data.",
    "SVDF": "Use a fully connected layer and a depthwise convolution in its place.",
    "VAR_HANDLE": _STATE,
    "WHILE": "Unroll the loop when exporting the model.",
}


class Refusals:
    def __init__(self, log: str, ignored: tuple[str, ...]) -> None:
        self._ignored = {kind.upper() for kind in ignored}
        self._reasons = {name: reason for _, name, reason in _REFUSAL.findall(log)}
        self._by_kind = {kind: reason for kind, _, reason in _REFUSAL.findall(log)}

    def reason(self, operator: Operator) -> str:
        if operator.kind in self._ignored:
            return "Left to the CPU by --ignore-ops"
        reason = self._reasons.get(operator.name) if operator.name else self._by_kind.get(operator.kind)
        if reason == "Unsupported opType" or operator.kind == "CUSTOM" or not operator.outputs:
            return f"Unsupported opType: Vela has no {operator.label} for this NPU"
        return " ".join((reason or "Vela found no way to schedule it on this NPU").split()).rstrip(".")

    def advice(self, operator: Operator, graph: Subgraph) -> str:
        if operator.kind in self._ignored:
            return f"Remove {operator.kind} from --ignore-ops."
        if is_edge_conversion(operator, graph):
            return "Build with --int-io, and pass integers to and from the model."
        if operator.kind in _ADVICE:
            return _ADVICE[operator.kind]
        if any(tensor.is_float for tensor in operator.inputs + operator.outputs):
            return "This part of the model computes in float. Use operators that the converter can quantise."
        return "Change the layer to meet Vela's constraints, which `vela --supported-ops-report` lists."
