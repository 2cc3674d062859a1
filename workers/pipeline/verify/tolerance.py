"""How far a right file's tensor can be from the reference's, on one input."""

from collections.abc import Callable, Mapping

import numpy as np

from workers.npu.memory import Array
from workers.pipeline.execute.cpu import CpuKernels
from workers.pipeline.execute.recurrent import LSTM
from workers.pipeline.execute.reference import CannotRunError, fed_inputs
from workers.pipeline.graph.model import Operator, Tensor
from workers.pipeline.verify.finder import distance
from workers.pipeline.verify.layers import Layers, is_exact

# The largest errors that agree, in quantisation steps.
ROUNDING_ERROR = 1  # of an operator that was given the reference's own inputs
COMPOUND_ERROR = 8  # of several roundings with no tensor to compare between them; in steps of 8 bits

_COMPOUND = {LSTM, "WHILE", "IF"}
_STATEFUL = {"SVDF", "READ_VARIABLE", "CUSTOM"}
_LONGEST_CHAIN = 16  # of operators that are run again; Vela fuses no more than a few
_NUDGES = ((1,), (-1,), *[(-1, 1)] * 4)  # what each try may add to a hidden tensor's elements
# Rounding differs in up to half of the elements. A wrong zero point differs in all that are not clamped.
_SHIFTED_SHARE, _FEWEST_SHIFTED_VALUES = 0.9, 16


class Tolerance:
    def __init__(
        self,
        layers: Layers,
        expected: Mapping[Tensor, Array],
        reference: CpuKernels,
        is_settled: Callable[[Tensor], bool],
    ) -> None:
        """`is_settled` says whether the file holds the reference's own values for a tensor."""
        self._layers, self._expected, self._reference = layers, expected, reference
        self._is_settled = is_settled
        self._carried: dict[Tensor, float] = {}

    def accepts(self, tensor: Tensor, expected: Array, errors: Array) -> bool:
        """`expected` and `errors` are of the whole tensor, or of a part."""
        error, operator = self.steps(tensor, errors), self._layers.producers.get(tensor)
        if not error or operator is None or not (tensor.quantization or tensor.is_float):
            return not error
        most = COMPOUND_ERROR * (256 if tensor.dtype == "int16" else 1)
        if error > most or operator.kind in _COMPOUND:
            return error <= most
        if _is_shifted(expected, errors):
            return False
        own = 0 if is_exact(operator) else ROUNDING_ERROR
        if (operator.kind, tensor.dtype) == ("BATCH_MATMUL", "int16"):  # Vela's is a step further off
            own += 1
        if error > own and tensor not in self._carried:
            self._carried[tensor] = self._carried_error(tensor)
        return error <= own + self._carried.get(tensor, 0)

    def steps(self, tensor: Tensor, errors: Array) -> float:
        return self._layers.steps(tensor, self._expected[tensor], errors)

    def has_exact_inputs(self, tensor: Tensor) -> bool:
        """Whether its operator reads the reference's values, or results of them that are not rounded."""
        hidden = self._hidden_before(tensor)
        return all(each.is_float or is_exact(self._layers.producers[each]) for each in hidden)

    def _hidden_before(self, tensor: Tensor) -> list[Tensor]:
        """The tensors between it and the settled ones, in running order."""
        hidden, pending = set(), [tensor]
        while pending:
            for operand in self._layers.producers[pending.pop()].inputs:
                if (
                    operand in self._layers.numbers
                    and operand not in hidden
                    and not self._is_settled(operand)
                ):
                    hidden.add(operand)
                    pending.append(operand)
        return sorted(hidden, key=self._layers.numbers.__getitem__)

    def _carried_error(self, tensor: Tensor) -> float:
        """What one step of rounding in each hidden tensor does to this one, found by trying it."""
        if self.has_exact_inputs(tensor):
            return 0
        chain = [
            *dict.fromkeys(self._layers.producers[each] for each in (*self._hidden_before(tensor), tensor))
        ]
        if len(chain) > _LONGEST_CHAIN or any(each.kind in _COMPOUND | _STATEFUL for each in chain):
            return np.inf
        rng, expected = np.random.default_rng(0), self._expected[tensor]
        try:
            tries = [self._run_nudged(chain, nudges, rng)[tensor] for nudges in _NUDGES]
        except CannotRunError:
            return np.inf
        return max(self.steps(tensor, distance(expected, each.reshape(expected.shape))) for each in tries)

    def _run_nudged(
        self, chain: list[Operator], nudges: tuple[int, ...], rng: np.random.Generator
    ) -> dict[Tensor, Array]:
        values: dict[Tensor, Array] = {}
        for operator in chain:
            sample = [values.get(each, self._expected[each]) for each in fed_inputs(operator)]
            for tensor, result in zip(
                operator.outputs, self._reference.run(operator, sample) or (), strict=False
            ):
                if operator is not chain[-1] and not is_exact(operator) and result.dtype.kind in "iu":
                    limits = np.iinfo(result.dtype)
                    nudged = result + rng.choice(nudges, result.shape) * bool(tensor.quantization)
                    result = np.asarray(np.clip(nudged, limits.min, limits.max), result.dtype)
                values[tensor] = result.reshape(self._expected[tensor].shape)
        return dict(self._expected) | values


def _is_shifted(expected: Array, errors: Array) -> bool:
    """Whether nearly all of many different 8-bit values are off, which no rounding explains."""
    if expected.dtype.itemsize > 1 or np.count_nonzero(errors) < _FEWEST_SHIFTED_VALUES:
        return False
    unclamped = (expected > expected.min()) & (expected < expected.max())
    is_off = unclamped & (errors > 0)
    return bool(
        np.count_nonzero(is_off) > _SHIFTED_SHARE * np.count_nonzero(unclamped)
        and len(np.unique(expected[is_off])) >= _FEWEST_SHIFTED_VALUES
    )
