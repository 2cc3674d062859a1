"""Small TOSA 1.0 graphs, as ExecuTorch writes them."""

from functools import cache

import numpy as np

from tests.support.flat import flatbuffer, ints

_OPERATORS = {"CONV2D": 3, "MATMUL": 7, "RESHAPE": 57, "SLICE": 59, "TRANSPOSE": 61, "RESCALE": 66}
_OPERATORS |= {"CONST": 67, "WHILE_LOOP": 71, "CONST_SHAPE": 75}
_TYPES = {"int8": 3, "int32": 5, "float32": 7}


class TosaBuilder:
    def __init__(self, seed=0):
        self._rng = np.random.default_rng(seed)
        self._operators, self._tensors, self._shapes, self._inputs, self.shape_of = [], [], [], [], {}

    def input(self, shape, dtype="int8"):
        self._inputs.append(self._tensor("input", shape, dtype))
        return self._inputs[-1]

    def operator(self, kind, inputs, shape, dtype="int8", attribute=None):
        return self._emit(kind, inputs, self._tensor(kind.lower(), shape, dtype), attribute)

    def conv(self, x, depth, stride=1):
        _, height, width, channels = self.shape_of[x]
        weights = self._rng.integers(-127, 128, (depth, 3, 3, channels), np.int8)
        operands = [x, self._constant(weights), self._constant(self._rng.integers(-99, 99, depth, np.int32))]
        pad = ints(1, 1, 1, 1) if stride == 1 else ints(0, 1, 0, 1)
        attribute = {0: pad, 1: ints(stride, stride), 2: ints(1, 1), 4: np.uint32(_TYPES["int32"])}
        shape = 1, height // stride, width // stride, depth
        sums = self.operator("CONV2D", [*operands, self._zero(), self._zero()], shape, "int32", attribute)
        return self._rescale(sums, 9 * channels)

    def matmul(self, left, right):
        shape = (*self.shape_of[left][:2], self.shape_of[right][2])
        sums = self.operator("MATMUL", [left, right, self._zero(), self._zero()], shape, "int32")
        return self._rescale(sums, self.shape_of[left][2])

    def slice(self, x, start, size):
        return self.operator("SLICE", [x, self._shape(start), self._shape(size)], size)

    def reshape(self, x, shape):
        return self.operator("RESHAPE", [x, self._shape(shape)], shape)

    def transpose(self, x, order):
        shape = [self.shape_of[x][axis] for axis in order]
        return self.operator("TRANSPOSE", [x], shape, attribute={0: ints(*order)})

    def build(self, *outputs, version=(1, 0, 0)):
        block = {
            0: "main",
            1: self._operators,
            2: self._tensors,
            3: self._inputs,
            4: [*outputs],
            5: self._shapes,
        }
        numbers = dict(enumerate(map(np.int32, version))) | {3: np.uint8(0)}
        return flatbuffer({0: numbers, 1: [{0: "main", 1: [block]}]}, b"TOSA")

    def _rescale(self, sums, terms):
        multiplier, shift = ints(int((1 << 37) / (100 * terms**0.5))), np.array([37], np.int8)
        operands = [sums, *map(self._constant, (multiplier, shift, ints(0))), self._zero()]
        return self.operator(
            "RESCALE", operands, self.shape_of[sums], attribute={0: np.uint8(1), 1: np.uint32(1)}
        )

    def _zero(self):
        return self._constant(np.zeros(1, np.int8))

    def _constant(self, values):
        return self._emit(
            "CONST", [], self._tensor("constant", values.shape, values.dtype.name, values.tobytes())
        )

    def _shape(self, sizes):
        name = f"shape{len(self._shapes)}"
        self._shapes.append({0: name, 1: np.uint32(len(sizes)), 2: np.array(sizes, np.int64).tobytes()})
        return self._emit("CONST_SHAPE", [], name)

    def _tensor(self, role, shape, dtype, data=b""):
        name = f"{role}{sum(each.startswith(role) for each in self.shape_of)}"
        self.shape_of[name] = tuple(shape)
        self._tensors.append(
            {0: name, 1: ints(*shape), 2: np.uint32(_TYPES[dtype])} | ({3: data} if data else {})
        )
        return name

    def _emit(self, kind, inputs, output, attribute=None):
        code = _OPERATORS[kind]
        self._operators.append(
            {0: np.uint32(code), 1: np.uint8(code), 2: attribute or {}, 3: inputs, 4: [output]}
        )
        return output


@cache
def convolutions(seed=0, size=32):
    """It takes its input with the channels first, as a network from PyTorch does."""
    net = TosaBuilder(seed)
    x = net.transpose(net.input((1, 3, size, size)), (0, 2, 3, 1))
    return net.build(net.conv(net.conv(net.conv(x, 32), 32), 8, stride=2))


def sliced_product():
    net = TosaBuilder()
    x = net.input((2, 2, 8, 8))
    halves = (net.reshape(net.slice(x, (half, 0, 0, 0), (1, 2, 8, 8)), (2, 8, 8)) for half in (0, 1))
    return net.build(net.matmul(*halves))
