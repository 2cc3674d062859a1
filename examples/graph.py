"""The bookkeeping under `ModelBuilder`: tensors, their quantisation, and the file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from workers.pipeline.formats.tflite.graph import (
    Model,
    Operator,
    Quantization,
    Signature,
    Subgraph,
    Tensor,
    constant,
)
from workers.pipeline.formats.tflite.write import write_model

Array = NDArray[Any]


class CalibratedGraph:
    """Carries one random input through the graph as real numbers, and fits each tensor's range to them.

    Activations so use their whole range at any depth, and a wrong result shows in the output.
    """

    def __init__(self, seed: int = 0, dtype: str = "int8") -> None:
        self.dtype = dtype
        self.random = np.random.default_rng(seed)
        self.real: dict[Tensor, Array] = {}
        self._graph = Subgraph([], [], [], name="main")

    def input(self, shape: Sequence[int], quantization: Quantization | None = None) -> Tensor:
        quantization = quantization or self.fit(np.array([-1.0, 1.0]))
        limits = np.iinfo(self.dtype)
        stored = self.random.integers(limits.min, limits.max, shape, endpoint=True)
        real = (stored - quantization.zero_point) * quantization.scale
        self._graph.inputs.append(self.tensor("input", real, self.dtype, quantization))
        return self._graph.inputs[-1]

    def float_input(self, shape: Sequence[int]) -> Tensor:
        self._graph.inputs.append(self.tensor("input", self.random.uniform(-1, 1, shape), "float32"))
        return self._graph.inputs[-1]

    def constant(self, shape: Sequence[int], low: float = -1, high: float = 1) -> Tensor:
        """A random operand for an elementwise operator."""
        real = self.random.uniform(low, high, shape)
        tensor = self.tensor("constant", real, self.dtype, self.fit(real))
        assert tensor.quantization
        stored = np.round(real / tensor.quantization.scale) + tensor.quantization.zero_point
        tensor.data = (
            np.clip(stored, np.iinfo(self.dtype).min, np.iinfo(self.dtype).max).astype(self.dtype).tobytes()
        )
        return tensor

    def parameter(
        self, values: ArrayLike, dtype: str = "int32", quantization: Quantization | None = None
    ) -> Tensor:
        tensor = constant(f"parameter_{len(self.real)}", np.asarray(values).astype(dtype), quantization)
        self.real[tensor] = np.asarray(values)
        return tensor

    def tensor(self, stem: str, real: Array, dtype: str, quantization: Quantization | None = None) -> Tensor:
        tensor = Tensor(f"{stem}_{len(self.real)}", dtype, real.shape, quantization)
        self.real[tensor] = real
        return tensor

    def fit(self, real: Array) -> Quantization:
        low, high = min(float(real.min()), 0.0), max(float(real.max()), 1e-3)
        if self.dtype == "int16":
            return Quantization((float(np.float32(max(high, -low) / 32767)),), (0,))
        scale = float(np.float32((high - low) / 255))
        return Quantization((scale,), (int(np.iinfo(self.dtype).min) + round(-low / scale),))

    def append(self, operator: Operator) -> None:
        self._graph.operators.append(operator)

    def operator(
        self,
        kind: str,
        inputs: Sequence[Tensor],
        real: Array,
        options: Any = None,
        *,
        quantization: Quantization | None = None,
        dtype: str | None = None,
    ) -> Tensor:
        """Add any operator, given its real result. With `dtype`, the result is quantised only as stated."""
        if dtype is None:
            dtype, quantization = self.dtype, quantization or self.fit(real)
        output = self.tensor(kind.lower(), real, dtype, quantization)
        self.append(Operator(kind, list(inputs), [output], options))
        return output

    def moved(self, kind: str, inputs: Sequence[Tensor], real: Array, options: Any = None) -> Tensor:
        """Add an operator whose result has the type and quantisation of its first input."""
        return self.operator(
            kind, inputs, real, options, quantization=inputs[0].quantization, dtype=inputs[0].dtype
        )

    def model(self, *outputs: Tensor) -> Model:
        self._graph.outputs = list(outputs)
        self._graph.tensors = self._graph.used_tensors()
        inputs = {f"input_{index}": tensor for index, tensor in enumerate(self._graph.inputs)}
        named_outputs = {f"output_{index}": tensor for index, tensor in enumerate(outputs)}
        return Model([self._graph], signatures=[Signature("serving_default", 0, inputs, named_outputs)])

    def build(self, *outputs: Tensor) -> bytes:
        return write_model(self.model(*outputs))
