"""A graph while it grows: the random draws, and the operands that steps share."""

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from examples.builder import ModelBuilder
from workers.pipeline.formats.tflite.flow import live_operators
from workers.pipeline.formats.tflite.graph import Operator, Quantization, Subgraph, Tensor
from workers.pipeline.formats.tflite.write import write_model

DTYPES = ("int8", "uint8", "int8", "int16")
EIGHT_BIT, SIGNED = ("int8", "uint8"), ("int8", "int16")
MAX_VALUES = 8000  # of a tensor: enough for several blocks and stripes, and simulated in milliseconds
_FEW_VALUES = 48  # too few for one input to show the range that others reach


class UnfitError(Exception):
    """This step does not suit the tensor. What it has added so far is dropped as dead code."""


def need(condition):
    if not condition:
        raise UnfitError


class Growth(ModelBuilder):
    def __init__(self, seed, dtype):
        super().__init__(seed, dtype)
        self.made = []  # the result of each step
        self._initializer = Subgraph([], [], [], name="initializer")

    def number(self, low, high):
        return int(self.random.integers(low, high, endpoint=True))

    def choice(self, *options):
        return options[self.number(0, len(options) - 1)]

    def chance(self, probability):
        return bool(self.random.random() < probability)

    def axis(self, x):
        return self.number(0, len(x.shape) - 1)

    def axes(self, x):
        return sorted({self.axis(x) for _ in range(self.number(1, 3))})

    def spelled(self, axis, x):
        """Files count an axis from either end."""
        return axis - len(x.shape) * self.chance(0.3)

    def activation(self):
        return self.choice("NONE", "NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")

    def depth(self):
        return self.choice(1, 2, 3, 4, 6, 8, 8, 12, 16, 16, 17, 24, 32, 40)

    def first_input(self):
        batch, rank = self.choice(1, 1, 1, 1, 2, 3), self.choice(1, 2, 2, 3, 3, 3, *[4] * 12, 5)
        if rank == 4 and self.chance(0.15):  # a signal, as audio models have
            shape = (batch, *self.random.permutation([1, self.number(130, 400)]).tolist(), self.number(1, 4))
        else:
            sizes = [self.number(1, 13 if rank < 5 else 5) for _ in range(rank - 2)]
            shape = (batch, *sizes, self.depth() if rank > 2 else self.number(4, 200))[-rank:]
        if math.prod(shape) > MAX_VALUES:
            return self.first_input()
        return self.quantize(self.float_input(shape)) if self.chance(0.04) else self.source(shape)

    def source(self, shape):
        return self.input(shape, super().fit(self.random.uniform((-3, 0.5), (-0.5, 3))))

    def image(self, x):
        """`x` with four axes."""
        if len(x.shape) == 4:
            return x
        if len(x.shape) > 4:
            return self.reshape(x, (math.prod(x.shape[:-3]), *x.shape[-3:]))
        shape = list(x.shape)
        while len(shape) < 4:
            shape.insert(self.number(0, min(len(shape) - 1, 1)), 1)
        return self.reshape(x, shape)

    def operand(self, shape):
        """An earlier result, a new input or a constant."""
        earlier = [each for each in self.made if each.shape == tuple(shape)]
        if earlier and self.chance(0.6):
            return self.choice(*earlier)
        return self.source(shape) if self.chance(0.5) else self.constant(shape)

    def partner(self, x):
        """An operand that broadcasts to `x`."""
        if self.chance(0.55):
            return self.operand(x.shape)
        return self.operand([self.choice(1, size) for size in x.shape[self.axis(x) :]])

    def alike(self, x, shape):
        """An operand with the quantisation of `x`."""
        if self.chance(0.4):
            return self.input(shape, x.quantization)
        other = self.operand(shape)
        if other.is_constant:
            other.quantization = x.quantization
            self.real[other] = (other.values.astype(int) - x.quantization.zero_point) * x.quantization.scale
        return other if other.quantization == x.quantization else self.quantize(other, x.quantization)

    def fit(self, real):
        if real.size < _FEW_VALUES:
            reach = max(float(np.abs(real).max()), 0.05) * (1.5 if real.size > 8 else 3)
            real = np.array([-reach * (1 if real.min() < 0 or real.size < 8 else 0.1), reach])
        return super().fit(real)

    def checked(self, x):
        """Refuses a result that is large, or so flat that a fault before it would not show."""
        need(x.shape and 0 < x.size <= MAX_VALUES and x.quantization.scale < 0.5)
        levels = np.unique(np.round(self.real[x] / x.quantization.scale / (256 if x.dtype == "int16" else 1)))
        need(len(levels) >= min(x.size // 3, 6))
        return x

    def last_operator(self):
        return self._graph.operators[-1]

    def retyped(self, x, dtype):
        """QUANTIZE to another type, over the same range."""
        scale, zero_point = x.quantization.scale, x.quantization.zero_point
        if dtype == "int16":
            quantization = Quantization((scale / 128,), (0,))
        elif x.dtype == "int16":
            quantization = Quantization((scale * 256,), (128 * (dtype == "uint8"),))
        else:
            quantization = Quantization((scale,), (zero_point + (128 if dtype == "uint8" else -128),))
        return self.operator("QUANTIZE", [x], self.real[x], quantization=quantization, dtype=dtype)

    def start_with(self, variable, values):
        """Give a resource variable its first values."""
        handle = Tensor(f"{variable}/first", "resource", ())
        self._initializer.operators += [
            Operator("VAR_HANDLE", [], [handle], schema.VarHandleOptionsT("", variable)),
            Operator("ASSIGN_VARIABLE", [handle, values], []),
        ]

    def finish(self, outputs):
        graph = self._graph
        graph.outputs = list(dict.fromkeys(outputs))
        graph.operators = live_operators(graph)
        read = {tensor for operator in graph.operators for tensor in operator.inputs}
        graph.inputs = [tensor for tensor in graph.inputs if tensor in read]
        model = self.model(*graph.outputs)
        if self._initializer.operators:
            graph.operators.insert(0, Operator("CALL_ONCE", [], [], schema.CallOnceOptionsT(1)))
            model.subgraphs.append(self._initializer)
        return write_model(model)
