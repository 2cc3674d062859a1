"""Integer LSTM and SVDF, bit for bit as TensorFlow Lite Micro computes them.

LiteRT rounds an LSTM's gates otherwise, and the state lets that difference grow without bound. It has no
SVDF with 8-bit state.
"""

import math
from functools import cache

import numpy as np

from workers.pipeline.execute.fixed_point import scaled, scaled_wide
from workers.pipeline.execute.reference import CannotRunError, run_model
from workers.pipeline.execute.samples import Array, Sample, TensorSpec, initial_state
from workers.pipeline.formats.tflite.graph import ABSENT, Model, Operator, Quantization, Subgraph, Tensor
from workers.pipeline.formats.tflite.write import write_model

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"

_GATE_INPUT_SCALE, _GATE_SCALE = 2.0**-12, 2.0**-15
_TANH = 4  # among TFLite's fused activations
# An LSTM's operands. Each group is in the order input, forget, cell and output gate.
_INPUT_WEIGHTS, _STATE_WEIGHTS, _BIASES, _STATES = slice(1, 5), slice(5, 9), slice(12, 16), slice(18, 20)
_PLAIN_LSTM_OPERANDS = [*range(9), *range(12, 16), 18, 19]  # no peephole, projection or normalisation


class Lstm:
    def __init__(self, operator: Operator) -> None:
        operands, self._options = operator.inputs, operator.options
        given = [index for index, tensor in enumerate(operands) if tensor is not ABSENT]
        if (
            given != _PLAIN_LSTM_OPERANDS
            or not all(operands[index].quantization for index in (*range(9), 18, 19))
            or not all(operands[index].is_constant for index in given[1:-2])
            or operands[19].dtype != "int16"
            or getattr(self._options, "fusedActivationFunction", None) != _TANH
        ):
            raise CannotRunError("this is not a plain integer LSTM")
        self._operands = operands
        self._hidden, self._cell = (
            initial_state(tensor).reshape(-1, operands[1].shape[0]) for tensor in operands[_STATES]
        )
        self._input_weights, self._state_weights = (
            [tensor.values.T.astype(np.float64) for tensor in operands[group]]
            for group in (_INPUT_WEIGHTS, _STATE_WEIGHTS)
        )

    def invoke(self, sample: Sample) -> list[Array]:
        operands, time_axis = self._operands, 0 if self._options.timeMajor else 1
        steps = np.moveaxis(sample[0], time_axis, 0)
        from_input = [
            _gate_share(steps, operands[0], weights, matrix, bias.values)
            for weights, matrix, bias in zip(
                operands[_INPUT_WEIGHTS], self._input_weights, operands[_BIASES], strict=True
            )
        ]
        return [np.stack([self._step(shares) for shares in zip(*from_input, strict=True)], time_axis)]

    def _step(self, from_input: tuple[Array, ...]) -> Array:
        hidden, cell = map(TensorSpec.of, self._operands[_STATES])
        sums = [
            _saturated(share + _gate_share(self._hidden, self._operands[18], weights, matrix, 0), "int16")
            for share, weights, matrix in zip(
                from_input, self._operands[_STATE_WEIGHTS], self._state_weights, strict=True
            )
        ]
        admit, keep, update, emit = (
            _table(kind, _GATE_INPUT_SCALE)[values]
            for kind, values in zip(("LOGISTIC", "LOGISTIC", "TANH", "LOGISTIC"), sums, strict=True)
        )
        kept = _saturated(scaled(keep * self._cell, _GATE_SCALE), "int16")
        admitted = _saturated(scaled(admit * update, _GATE_SCALE**2 / cell.scale), "int16")
        self._cell = _saturated(kept + admitted, "int16")
        if self._options.cellClip > 0:
            limit = int(min(self._options.cellClip / cell.scale, 32767))
            self._cell = np.clip(self._cell, -limit, limit)
        squashed = _table("TANH", 2.0 ** round(math.log2(cell.scale)))[self._cell]
        values = scaled(squashed * emit, _GATE_SCALE**2 / hidden.scale) + hidden.zero_point
        self._hidden = _saturated(values, hidden.dtype.name).astype(hidden.dtype)
        return self._hidden


class Svdf:
    """As in TensorFlow Lite Micro, the only activation is the range of the output's type."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        values, _, by_time, _, state = operator.inputs
        if values.dtype != "int8" or state.dtype != "int8":
            raise CannotRunError("this SVDF has no 8-bit state")
        self._state = initial_state(state).reshape(-1, *by_time.shape).astype(np.int64)

    def invoke(self, sample: Sample) -> list[Array]:
        _, by_feature, by_time, bias, _ = self._operator.inputs
        values, features, times, state, output = (
            TensorSpec.of(tensor)
            for tensor in (*self._operator.inputs[:3], self._operator.inputs[4], *self._operator.outputs)
        )
        sums = (sample[0].astype(np.int64) - values.zero_point) @ by_feature.values.T
        newest = scaled(sums, _single(values.scale, features.scale, state.scale)) + state.zero_point
        self._state = np.dstack([self._state[..., 1:], _saturated(newest, "int8")])
        filtered = ((self._state - state.zero_point) * by_time.values).sum(axis=2)
        sums = filtered.reshape(len(filtered), -1, self._operator.options.rank).sum(axis=2)
        sums += 0 if bias is ABSENT else bias.values
        result = scaled(sums, _single(state.scale, times.scale, output.scale)) + output.zero_point
        return [_saturated(result, "int8").astype(np.int8)]


def _gate_share(values: Array, tensor: Tensor, weights: Tensor, matrix: Array, bias: Array | int) -> Array:
    """What the input, or the hidden state, adds to one gate."""
    assert tensor.quantization
    assert weights.quantization
    sums = ((values.astype(np.float64) - tensor.quantization.zero_point) @ matrix).astype(np.int64) + bias
    scale = _single(tensor.quantization.scale, weights.quantization.scale, _GATE_INPUT_SCALE)
    return _saturated((scaled_wide if tensor.dtype == "int16" else scaled)(sums, scale), "int16")


@cache
def _table(kind: str, scale: float) -> Array:
    """LiteRT's 16-bit function for every value. Negative values index it from its end."""
    values = np.arange(1 << 16, dtype=np.uint16).view(np.int16)
    x, y = (Tensor("", "int16", values.shape, Quantization((each,), (0,))) for each in (scale, _GATE_SCALE))
    model = write_model(Model([Subgraph([x], [y], [Operator(kind, [x], [y])])]))
    return run_model(model, [[values]])[0][0].astype(np.int64)


def _single(first: float, second: float, divisor: float) -> float:
    return float(np.float32(first) * np.float32(second) / np.float32(divisor))


def _saturated(values: Array, dtype: str) -> Array:
    reach = 1 << (15 if dtype == "int16" else 7)
    return np.minimum(np.maximum(values, -reach), reach - 1)
