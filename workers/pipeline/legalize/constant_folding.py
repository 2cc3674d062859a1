"""Pins a free batch size, then replaces SHAPE, and all that needs no input, by constants."""

from workers.npu.memory import Array
from workers.pipeline.execute.reference import CannotRunError
from workers.pipeline.execute.samples import TensorSpec, random_sample
from workers.pipeline.graph.flow import SHAPED_BY_DATA, live_operators, region
from workers.pipeline.graph.model import Operator, Subgraph, Tensor
from workers.pipeline.legalize.draft import Draft
from workers.pipeline.legalize.exactness import run_region
from workers.pipeline.legalize.tidying import copy_constant_outputs

RULE_NAME = "constant-folding"
# Results go into flash. Float ones that are large are weights, which the NPU could not use anyway.
_MAX_BYTES = 1 << 20
_MAX_FLOAT_BYTES = 1 << 12

_OPAQUE = {
    *("CUSTOM", "IF", "WHILE", "READ_VARIABLE", "VAR_HANDLE"),
    *("HASHTABLE", "HASHTABLE_FIND", "HASHTABLE_SIZE"),
}
# LiteRT rounds the first differently from firmware, and the NPU can run it on constants anyway.
_NEVER_FOLDED = {"FULLY_CONNECTED", "MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"}
_SHAPED_BY_OPERANDS = {
    *("BATCH_TO_SPACE_ND", "BROADCAST_TO", "EXPAND_DIMS", "FILL", "MIRROR_PAD", "ONE_HOT", "PAD", "PADV2"),
    *("RESHAPE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SCATTER_ND", "SLICE", "SPACE_TO_BATCH_ND"),
    *("SPARSE_TO_DENSE", "SPLIT", "SPLIT_V", "STRIDED_SLICE", "TILE", "TOPK_V2"),
    *("TRANSPOSE", "TRANSPOSE_CONV", "ARG_MAX", "ARG_MIN", "MEAN", "SUM"),
    *("REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"),
}


class Folding:
    """What is known about the main graph before it has any input."""

    def __init__(self, graph: Subgraph) -> None:
        self._graph = graph
        self._known: set[Tensor] = set()  # values, beside those of constants
        self._varying: set[Tensor] = set()  # shapes that depend on the data
        self._folded: list[Operator] = []
        self._pinned: list[Operator] = []
        for operator in live_operators(graph):
            self._visit(operator)

    @property
    def has_free_shapes(self) -> bool:
        return any(-1 in (tensor.signature or ()) for each in self._pinned for tensor in each.outputs)

    def helps(self, refused: set[Operator]) -> bool:
        touched = {tensor for operator in refused for tensor in operator.inputs + operator.outputs}
        pinned = (tensor for operator in self._pinned for tensor in operator.outputs if tensor in touched)
        return not refused.isdisjoint(self._folded) or any(
            -1 in (each.signature or ())[1:] for each in pinned
        )

    def apply(self, draft: Draft) -> bool:
        """The shapes and values are the reference kernels' own, from one run."""
        chosen = {*self._folded, *self._pinned}
        operators = [operator for operator in self._graph.operators if operator in chosen]
        part = region(operators, [tensor for operator in operators for tensor in operator.outputs])
        try:
            (results,) = run_region(part, [random_sample([*map(TensorSpec.of, part.inputs)], seed=0)])
        except (CannotRunError, TypeError) as error:
            draft.obstacles.update(dict.fromkeys(self._folded, f"{RULE_NAME} could not be checked: {error}"))
            return False
        for tensor, values in zip(part.outputs, results, strict=True):
            self._settle(tensor, values)
        draft.folded.update(dict.fromkeys(self._folded, RULE_NAME))
        self._graph.operators = [each for each in self._graph.operators if each not in draft.folded]
        copy_constant_outputs(draft, {tensor: each for each in self._folded for tensor in each.outputs})
        return True

    def _settle(self, tensor: Tensor, values: Array) -> None:
        keeps_signature = tensor in self._graph.outputs and tensor.signature == (-1, *values.shape[1:])
        if not (keeps_signature and values.shape[0] == 1):
            tensor.signature = None
        tensor.shape = values.shape
        if tensor in self._known:
            tensor.data = values.tobytes()

    def _visit(self, operator: Operator) -> None:
        unknown = [
            tensor for tensor in operator.inputs if not tensor.is_constant and tensor not in self._known
        ]
        is_free = any(-1 in (tensor.signature or ()) for tensor in operator.outputs)
        if operator.kind in _OPAQUE or not operator.outputs:
            self._varying.update(operator.outputs if is_free else ())
        elif self._shape_varies(operator, unknown):
            self._varying.update(operator.outputs)
        elif (not unknown or operator.kind in ("SHAPE", "RANK")) and _may_fold(operator):
            self._known.update(operator.outputs)
            self._folded.append(operator)
        elif is_free:
            self._pinned.append(operator)

    def _shape_varies(self, operator: Operator, unknown: list[Tensor]) -> bool:
        if operator.kind in SHAPED_BY_DATA or not self._varying.isdisjoint(operator.inputs):
            return bool(unknown)
        return operator.kind in _SHAPED_BY_OPERANDS and any(
            each.dtype in ("int32", "int64") for each in unknown
        )


def _may_fold(operator: Operator) -> bool:
    return operator.kind not in _NEVER_FOLDED and all(
        0 < tensor.nbytes <= (_MAX_FLOAT_BYTES if tensor.is_float else _MAX_BYTES)
        for tensor in operator.outputs
    )
