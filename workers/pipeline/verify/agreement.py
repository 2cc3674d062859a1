"""The rule by which one invocation of a compiled file agrees with the reference, layer by layer.

Vela rounds a few operators differently from the reference kernels, and deep networks amplify that. So as soon
as a layer is found to agree, the reference's values take its place, and the next layer is judged on its own.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from workers.npu.commands import Kernel
from workers.pipeline.execute.cpu import LSTM
from workers.pipeline.execute.device import Watcher
from workers.pipeline.execute.program import is_copy
from workers.pipeline.execute.samples import Array
from workers.pipeline.formats.tflite.flow import live_operators, producers
from workers.pipeline.formats.tflite.graph import Operator, Subgraph, Tensor
from workers.pipeline.verify.finder import Finder, Hints, Match, distance

# The largest errors that agree, in quantisation steps.
ROUNDING_ERROR = 1  # of an operator that was given the reference's own inputs
COMPOUND_ERROR = 8  # of several roundings with no tensor to compare between them; in steps of 8 bits

_WEIGHTED = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"}
_COMPOUND = {LSTM, "WHILE", "IF"}
_MOVES = {
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "REVERSE_V2", "GATHER"),
    *("PAD", "PADV2", "MIRROR_PAD", "CONCATENATION", "PACK", "TILE"),
    *("SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "UNPACK"),
    *("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"),
}
_FEWEST_TELLING_VALUES = 8


class Mismatch(NamedTuple):
    tensor: Tensor
    error: float | None  # None if nothing resembles the tensor


class Layers:
    """The tensors that a source model computes, in running order."""

    def __init__(self, graph: Subgraph) -> None:
        self.graph = graph
        self.producers = producers(live_operators(graph))
        self.tensors = [tensor for tensor in self.producers if tensor.nbytes]
        self.hints = Hints()

    def computing(self) -> list[Tensor]:
        """Those that are more than a rearrangement of others."""
        return [tensor for tensor in self.tensors if self.producers[tensor].kind not in _MOVES]

    def step(self, tensor: Tensor, values: Array) -> float:
        """The size of a quantisation step. A float tensor counts as if it had 8 bits."""
        if not tensor.is_float:
            return 1
        operator = self.producers.get(tensor)
        if operator and operator.kind == "DEQUANTIZE" and (quantization := operator.inputs[0].quantization):
            return quantization.scale or 1
        return float(np.abs(values[np.isfinite(values)]).max(initial=0)) / 127 or 1


class Comparison(Watcher):
    """Watches a compiled file run on the input that gave the reference `expected`."""

    def __init__(self, layers: Layers, expected: Mapping[Tensor, Array], kernels: Sequence[Kernel]) -> None:
        self._layers, self._expected, self._kernels = layers, expected, kernels
        self._numbers = {tensor: number for number, tensor in enumerate(layers.tensors)}
        self._finder = Finder(
            {number: expected[tensor] for tensor, number in self._numbers.items()}, layers.hints
        )
        self._near_misses: list[Match] = []
        self._settled: set[Tensor] = set()
        self.largest_error = 0.0  # of those that agree

    def kernel(self, number: int, values: Array) -> Array | None:
        # A transpose alone can be thousands of copies, and they compute no layer.
        return None if is_copy(self._kernels[number]) else self._compare(number, values)

    def tensor(self, tensor: Tensor, values: Array) -> Array | None:
        return self._compare(tensor, values.reshape(1, 1, -1))

    def is_found(self, tensor: Tensor) -> bool:
        return self._finder.coverage(self._numbers[tensor]) >= 0.5

    def output_error(self, tensor: Tensor, values: Array) -> float:
        expected = self._expected[tensor]
        return _steps(distance(expected, values), self._layers.step(tensor, expected))

    def first_mismatch(self, outputs: list[Array]) -> Mismatch | None:
        errors = dict(self._wrong_tensors(outputs))
        lost = self._lost_tensors()
        if not errors and not any(self._layers.producers[tensor].kind in _WEIGHTED for tensor in lost):
            return None
        first = min([*errors, *lost], key=lambda tensor: self._numbers.get(tensor, -1))
        return Mismatch(first, errors.get(first))

    def _compare(self, key: Hashable, piece: Array) -> Array | None:
        match = self._finder.find(key, piece, self._agrees)
        if match is None or not match.errors.any():
            return None
        if match.agrees:
            self.largest_error = max(self.largest_error, self._error(match))
            return match.expected
        if match.resembles:
            self._near_misses.append(match)
        return None

    def _agrees(self, match: Match) -> bool:
        tensor = self._tensor_of(match)
        if match.errors.size < min(tensor.size, _FEWEST_TELLING_VALUES):
            return False
        if not match.errors.any():
            return True
        error = self._error(match)
        if error > self._tolerance(tensor):
            return False
        is_due = match.errors.size == tensor.size and self._has_exact_inputs(tensor)
        return (is_due and error <= ROUNDING_ERROR) or match.resembles

    def _tolerance(self, tensor: Tensor) -> float:
        operator = self._layers.producers.get(tensor)
        if operator is None or not (tensor.quantization or tensor.is_float):
            return 0
        if operator.kind in _COMPOUND or not self._has_exact_inputs(tensor):
            return COMPOUND_ERROR * (256 if tensor.dtype == "int16" else 1)
        return 0 if _rounds_alike(operator) else ROUNDING_ERROR

    def _has_exact_inputs(self, tensor: Tensor) -> bool:
        """Whether its operator reads the reference's values, or exact results of them."""
        if tensor in self._settled:
            return True
        pending, visited = [tensor], {tensor}
        while pending:
            for operand in self._layers.producers[pending.pop()].inputs:
                number = self._numbers.get(operand)
                if number is None or operand in visited or self._finder.is_touched(number):
                    continue
                producer = self._layers.producers[operand]
                if producer.kind not in _MOVES and not _rounds_alike(producer):
                    return False
                visited.add(operand)
                pending.append(operand)
        self._settled |= visited
        return True

    def _wrong_tensors(self, outputs: list[Array]) -> Iterator[tuple[Tensor, float]]:
        """Each comes last with its largest error."""
        for match in sorted(self._near_misses, key=self._error):
            if not self._finder.is_window_covered(match):
                yield self._tensor_of(match), self._error(match)
        for tensor, values in zip(self._layers.graph.outputs, outputs, strict=True):
            if (error := self.output_error(tensor, values)) > self._tolerance(tensor):
                yield tensor, error

    def _lost_tensors(self) -> list[Tensor]:
        """Those that were not found, and that no later tensor vouches for, as it would for one fused away.

        A tensor with few distinct values is often right after a wrong layer. It vouches only for what can
        be part of its own kernel.
        """
        upstream: set[Tensor] = set()
        fused: set[Tensor] = set()
        for tensor in reversed(self._layers.tensors):
            operator, is_found = self._layers.producers[tensor], self.is_found(tensor)
            if tensor in upstream or (is_found and _is_telling(self._expected[tensor])):
                upstream.update(operator.inputs)
            elif (is_found or tensor in fused) and operator.kind not in (*_WEIGHTED, "SOFTMAX"):
                fused.update(operator.inputs)
        vouched = upstream | fused
        return [each for each in self._layers.computing() if each not in vouched and not self.is_found(each)]

    def _tensor_of(self, match: Match) -> Tensor:
        return self._layers.tensors[match.places[0].tensor]

    def _error(self, match: Match) -> float:
        tensor = self._tensor_of(match)
        return _steps(match.errors, self._layers.step(tensor, self._expected[tensor]))


def _is_telling(values: Array) -> bool:
    return len(np.unique(values.ravel()[:: values.size // 1024 | 1])) >= _FEWEST_TELLING_VALUES


def _rounds_alike(operator: Operator) -> bool:
    """Whether Vela's arithmetic is known to be exactly the reference's."""
    return operator.kind in ("CONV_2D", "DEPTHWISE_CONV_2D") and operator.outputs[0].dtype == "int8"


def _steps(errors: Array, step: float) -> float:
    return round(float(errors.max(initial=0)) / step, 2)
