"""Single operators of random sizes, for each kernel of TensorFlow Lite Micro."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from farm.spec.build import Shape
from workers.pipeline.cpu.work import ARITHMETIC, COMPARISONS, LSTM, POOLS, REDUCTIONS
from workers.pipeline.graph.model import ABSENT, Operator, Quantization, Tensor, constant

QUANTISED = ("int8", "int16")
SIGNALS = (*QUANTISED, "float32")
NUMBERS = (*SIGNALS, "int32")
_POSITIVE = ("SQRT", "RSQRT", "LOG", "DIV", "FLOOR_DIV", "FLOOR_MOD")
_FUNCTIONS = {
    ("float32",): "CEIL COS FLOOR LOG NEG ROUND SIN SQRT SQUARE",
    ("int8", "float32"): "ELU HARD_SWISH ZEROS_LIKE",
    SIGNALS: "ABS EXP LEAKY_RELU LOGISTIC RELU RELU6 RSQRT TANH SOFTMAX LOG_SOFTMAX L2_NORMALIZATION",
    ("bool",): "LOGICAL_NOT",
}
_FIXED_OUTPUTS = {  # an int8 result's scale and zero point
    **dict.fromkeys(("LOGISTIC", "SOFTMAX"), (2**-8, -128)),
    **dict.fromkeys(("TANH", "L2_NORMALIZATION"), (2**-7, 0)),
    "LOG_SOFTMAX": (2**-4, 127),
}
_OPTIONS = {
    "SOFTMAX": schema.SoftmaxOptionsT(1.0),
    "LEAKY_RELU": schema.LeakyReluOptionsT(0.1),
    "L2_NORMALIZATION": schema.L2NormOptionsT(),
    "ADD": schema.AddOptionsT(potScaleInt16=False),
    "SUB": schema.SubOptionsT(potScaleInt16=False),
    "MUL": schema.MulOptionsT(),
    "DIV": schema.DivOptionsT(),
}


class Draw:
    """Draws an operator of a kind and a type. Its operands are constants, which the runtime does not fold."""

    def __init__(self, random: np.random.Generator, kind: str, dtype: str) -> None:
        self.random, self.kind, self.dtype = random, kind, dtype

    def number(self, low: int, high: int) -> int:
        """Spread evenly over the orders of magnitude."""
        return int(np.exp(self.random.uniform(np.log(low), np.log(high + 1))))

    def shape(self, rank: int | None = None) -> Shape:
        rank = rank or int(self.random.integers(2, 5))
        return (
            *[1] * (rank == 4),
            *(self.number(2, 12) for _ in range(min(rank, 3) - 1)),
            self.number(1, 48),
        )

    def result(self, shape: Sequence[int], dtype: str | None = None, scale: float = 0.03) -> Tensor:
        dtype = dtype or self.dtype
        steps = {"int8": (scale, -3), "uint8": (scale, 125), "int16": (2**-12, 0)}.get(dtype)
        return Tensor("t", dtype, tuple(shape), _quantization(*steps) if steps else None)

    def operand(self, shape: Sequence[int], dtype: str | None = None) -> Tensor:
        tensor = self.result(shape, dtype)
        real = self.random.uniform(0.3 if self.kind in _POSITIVE else -3, 3, tensor.shape)
        if tensor.quantization:
            real = real / tensor.quantization.scale + tensor.quantization.zero_point
        elif not tensor.is_float:
            real = real > 0 if tensor.dtype == "bool" else real * 30
        tensor.data = np.asarray(real).astype(tensor.dtype).tobytes()
        return tensor

    def weights(self, *shape: int, dtype: str = "int8") -> Tensor:
        if self.dtype == "float32":
            return self.operand(shape)
        return constant("w", self.random.integers(-127, 128, shape).astype(dtype), _quantization(5e-4, 0))

    def bias(self, x: Tensor, depth: int) -> Tensor:
        if not x.quantization:
            return self.operand([depth])
        values = np.ones(depth, "int64" if x.dtype == "int16" else "int32")
        return constant("b", values, _quantization(x.quantization.scale * 5e-4, 0))

    def operator(self, inputs: list[Tensor], output: Tensor | Sequence[int], options: Any = None) -> Operator:
        output = output if isinstance(output, Tensor) else self.result(output)
        return Operator(self.kind, inputs, [output], options or _OPTIONS.get(self.kind))

    def function(self) -> Operator:
        y = self.result(shape := self.shape())
        if self.kind in _FIXED_OUTPUTS and y.quantization:
            y.quantization = _quantization(*(_FIXED_OUTPUTS[self.kind] if y.dtype == "int8" else (2**-15, 0)))
        return self.operator([self.operand(shape)], y)

    def widening_softmax(self) -> Operator:
        y = Tensor("t", "int16", self.shape(), _quantization(2**-16, -(2**15)))
        return self.operator([self.operand(y.shape)], y)

    def conversion(self, to: str) -> Operator:
        y = self.result(
            shape := self.shape(), to, scale=0.03 if self.dtype == "uint8" or to == "uint8" else 0.04
        )
        x = self.operand(shape)
        for tensor in (x, y) if self.kind == "QUANTIZE" else ():
            if tensor.dtype == "int32":
                tensor.quantization = _quantization(2**-14, 0)
        return self.operator([x], y)

    def binary(self, broadcasts: bool) -> Operator:
        shape = self.shape()
        other = [shape[-1:], (1,), (*shape[:-1], 1)][self.random.integers(3)] if broadcasts else shape
        mask = [self.operand(shape, "bool")] * (self.kind == "SELECT_V2")
        y = self.result(shape, "bool" if self.kind in COMPARISONS else None)
        return self.operator([*mask, self.operand(shape), self.operand(other)], y)

    def reduction(self, spatial: bool) -> Operator:
        shape = self.shape(4 if spatial else None)
        axes = [1, 2] if spatial else [int(self.random.integers(len(shape) == 4, len(shape)))]
        kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
        return self.operator([self.operand(shape), _words(axes)], kept, schema.ReducerOptionsT(True))

    def arg_extreme(self, to: str) -> Operator:
        shape, index = self.shape(), getattr(schema.TensorType, to.upper())
        options = (schema.ArgMaxOptionsT if self.kind == "ARG_MAX" else schema.ArgMinOptionsT)(index)
        return self.operator(
            [self.operand(shape), _words([len(shape) - 1])], self.result(shape[:-1], to), options
        )

    def parts(self) -> Operator:
        shape, count = self.shape(), self.number(2, 6)
        axis = int(self.random.integers(len(shape)))
        whole = (*shape[:axis], count * shape[axis], *shape[axis + 1 :])
        if self.kind in ("PACK", "UNPACK"):
            whole = (*shape[:axis], count, *shape[axis:])
        if self.kind in ("CONCATENATION", "PACK", "ADD_N"):
            joining = {
                "CONCATENATION": schema.ConcatenationOptionsT(axis),
                "PACK": schema.PackOptionsT(count, axis),
            }
            inputs = [self.operand(shape) for _ in range(count)]
            return self.operator(inputs, shape if self.kind == "ADD_N" else whole, joining.get(self.kind))
        x = self.operand(whole)
        inputs, options = {
            "SPLIT": ([_words(axis), x], schema.SplitOptionsT(count)),
            "SPLIT_V": ([x, _words([shape[axis]] * count), _words(axis)], schema.SplitVOptionsT(count)),
            "UNPACK": ([x], schema.UnpackOptionsT(count, axis)),
        }[self.kind]
        return Operator(self.kind, inputs, [self.result(shape) for _ in range(count)], options)

    def movement(self, step: int = 1) -> Operator:
        shape = self.shape(4 if self.kind.startswith("PAD") else None)  # CMSIS-NN's crashes on fewer axes
        x, rank, axis = self.operand(shape), len(shape), int(self.random.integers(len(shape)))
        begin = [int(self.random.integers(size // 2 + 1)) for size in shape]
        rest, grown = np.subtract(shape, begin).tolist(), np.add(shape, begin).tolist()
        amounts = _words([(amount, 0) for amount in begin])
        match self.kind:
            case "RESHAPE":
                return self.operator([x, _words([x.size])], [x.size])
            case "EXPAND_DIMS":
                return self.operator([x, _words([0])], (1, *shape))
            case "SQUEEZE":
                return self.operator([self.operand((1, x.size))], [x.size], schema.SqueezeOptionsT([0]))
            case "SHAPE":
                return self.operator([x], self.result([rank], "int32"), schema.ShapeOptionsT(2))
            case "FILL":
                return self.operator([_words(shape), self.operand(())], shape)
            case "CUMSUM":
                return self.operator([x, _words(rank - 1)], shape, schema.CumsumOptionsT())
            case "BROADCAST_TO":
                single = [1 if each == axis else size for each, size in enumerate(shape)]
                return self.operator([self.operand(single), _words(shape)], shape)
            case "TRANSPOSE":
                order = np.roll(range(rank), self.number(1, rank - 1))
                return self.operator([x, _words(order)], [shape[each] for each in order])
            case "PAD" | "PADV2":
                return self.operator([x, amounts, *[self.operand([1])] * (self.kind == "PADV2")], grown)
            case "MIRROR_PAD":
                return self.operator([x, amounts], grown, schema.MirrorPadOptionsT(1))
            case "SLICE":
                return self.operator([x, _words(begin), _words(rest)], rest)
            case "STRIDED_SLICE":
                bounds = map(_words, (begin, shape, [*[1] * (rank - 1), step]))
                return self.operator(
                    [x, *bounds], [*rest[:-1], -(-rest[-1] // step)], schema.StridedSliceOptionsT()
                )
            case "GATHER":
                indices = _words(self.random.integers(shape[axis], size=self.number(1, 24)))
                gathered = (*shape[:axis], indices.size, *shape[axis + 1 :])
                return self.operator([x, indices], gathered, schema.GatherOptionsT(axis))
        indices = _words(self.random.integers(shape[: axis + 1], size=(self.number(1, 40), axis + 1)))
        return self.operator([x, indices], (indices.shape[0], *shape[axis + 1 :]))  # GATHER_ND

    def rescaling(self) -> Operator:
        (_, height, width, depth), factor = self.shape(4), self.number(2, 3)
        large, block = (
            (1, height * factor, width * factor, depth),
            [_words([factor] * 2), _words([[0, 0]] * 2)],
        )
        small, deep = (1, height, width, depth), (1, height, width, depth * factor**2)
        batched, size = (factor**2, height, width, depth), [_words(large[1:3])]
        source, parameters, result, options = {
            "RESIZE_BILINEAR": (small, size, large, schema.ResizeBilinearOptionsT()),
            "RESIZE_NEAREST_NEIGHBOR": (small, size, large, schema.ResizeNearestNeighborOptionsT()),
            "DEPTH_TO_SPACE": (deep, [], large, schema.DepthToSpaceOptionsT(factor)),
            "SPACE_TO_DEPTH": (large, [], deep, schema.SpaceToDepthOptionsT(factor)),
            "BATCH_TO_SPACE_ND": (batched, block, large, None),
            "SPACE_TO_BATCH_ND": (large, block, batched, None),
        }[self.kind]
        return self.operator([self.operand(source), *parameters], result, options)

    def window(self, pointwise: bool = False, multiplier: int = 1, one_channel: bool = False) -> Operator:
        rows, columns = (1, 1) if pointwise else (self.number(1, 5), self.number(2, 5))
        stride, depth, filters = self.number(1, 2), self.number(2, 48), self.number(2, 32)
        if one_channel:
            depth, multiplier = 1, filters
        few = 1, self.number(1, 6), self.number(2, 6)
        many = 1, (few[1] - 1) * stride + rows, (few[2] - 1) * stride + columns
        steps = schema.Padding.VALID, stride, stride
        x = self.operand((*(few if self.kind == "TRANSPOSE_CONV" else many), depth))
        if self.kind in POOLS:
            return self.operator([x], (*few, depth), schema.Pool2DOptionsT(*steps, columns, rows))
        if self.kind == "DEPTHWISE_CONV_2D":
            filters = depth * multiplier
            operands = [x, self.weights(1, rows, columns, filters), self.bias(x, filters)]
            return self.operator(
                operands, (*few, filters), schema.DepthwiseConv2DOptionsT(*steps, multiplier)
            )
        weights, bias = self.weights(filters, rows, columns, depth), self.bias(x, filters)
        if self.kind == "CONV_2D":
            return self.operator([x, weights, bias], (*few, filters), schema.Conv2DOptionsT(*steps))
        shape = *many, filters
        return self.operator([_words(shape), weights, x, bias], shape, schema.TransposeConvOptionsT(*steps))

    def product(self) -> Operator:
        rows, depth, columns = self.number(1, 12), self.number(4, 200), self.number(2, 48)
        x = self.operand((rows, depth))
        if self.kind == "FULLY_CONNECTED":
            operands = [x, self.weights(columns, depth), self.bias(x, columns)]
            return self.operator(operands, (rows, columns), schema.FullyConnectedOptionsT())
        turned = bool(self.random.integers(2))
        other = self.result(
            (columns, depth) if turned else (depth, columns)
        )  # a constant is turned only once
        return self.operator([x, other], (rows, columns), schema.BatchMatMulOptionsT(False, turned))

    def svdf(self, memory_type: str) -> Operator:
        depth, units, rank, memory = (
            self.number(8, 128),
            self.number(4, 64),
            self.number(1, 2),
            self.number(2, 32),
        )
        x, state = self.operand((1, depth)), self.state((1, memory * units * rank), memory_type)
        weights = self.weights(units * rank, depth), self.weights(units * rank, memory, dtype=memory_type)
        bias = self.bias(x, units)
        bias.quantization = self.bias(state, units).quantization
        operands = [x, *weights, bias, state]
        return self.operator(
            operands, (1, units), schema.SVDFOptionsT(rank, schema.ActivationFunctionType.RELU)
        )

    def lstm(self) -> Operator:
        steps, depth, units = self.number(1, 8), self.number(4, 96), self.number(4, 48)
        x, y = self.operand((1, steps, depth)), self.result((1, steps, units))
        operands = [x, *(self.weights(units, each) for each in [depth] * 4 + [units] * 4), *[ABSENT] * 3]
        operands += [
            *(self.bias(x, units) for _ in range(4)),
            ABSENT,
            ABSENT,
            self.state((1, units), x.dtype),
        ]
        operands += [self.state((1, units), "float32" if x.is_float else "int16"), *[ABSENT] * 4]
        options = schema.UnidirectionalSequenceLSTMOptionsT(schema.ActivationFunctionType.TANH, 10.0)
        return self.operator(operands, y, options)

    def state(self, shape: Shape, dtype: str) -> Tensor:
        tensor = self.result(shape, dtype)
        tensor.is_variable = True
        return tensor


Maker = Callable[[Draw], Operator]


def recipes() -> Iterator[tuple[str, str, Maker]]:
    """A kind, a type and a maker for each kernel that the firmware may have."""
    moves = "RESHAPE EXPAND_DIMS SQUEEZE SHAPE FILL CUMSUM BROADCAST_TO TRANSPOSE PAD PADV2 MIRROR_PAD SLICE "
    moves += "STRIDED_SLICE GATHER GATHER_ND"
    rescalings = "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR DEPTH_TO_SPACE SPACE_TO_DEPTH BATCH_TO_SPACE_ND "
    rescalings += "SPACE_TO_BATCH_ND"
    table: list[tuple[Sequence[str], Sequence[str], Maker]] = [
        *((kinds.split(), dtypes, Draw.function) for dtypes, kinds in _FUNCTIONS.items()),
        (moves.split(), NUMBERS, Draw.movement),
        (["RESHAPE"], ["uint8", "bool", "int64"], Draw.movement),
        (["STRIDED_SLICE"], NUMBERS, partial(Draw.movement, step=2)),
        (["CONCATENATION", "PACK", "ADD_N", "SPLIT", "SPLIT_V", "UNPACK"], NUMBERS, Draw.parts),
        (rescalings.split(), SIGNALS, Draw.rescaling),
        (REDUCTIONS, SIGNALS, partial(Draw.reduction, spatial=False)),
        (["MEAN"], SIGNALS, partial(Draw.reduction, spatial=True)),
        (["ARG_MAX", "ARG_MIN"], ["int8", "float32"], partial(Draw.arg_extreme, to="int32")),
        ([*POOLS, "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"], SIGNALS, Draw.window),
        (["CONV_2D", "TRANSPOSE_CONV"], SIGNALS, partial(Draw.window, pointwise=True)),
        (["DEPTHWISE_CONV_2D"], SIGNALS, partial(Draw.window, multiplier=2)),
        (["DEPTHWISE_CONV_2D"], ["int8"], partial(Draw.window, one_channel=True)),
        (["SOFTMAX"], ["int8"], Draw.widening_softmax),
        (["FULLY_CONNECTED", "BATCH_MATMUL"], SIGNALS, Draw.product),
        *((["SVDF"], ["int8"], partial(Draw.svdf, memory_type=each)) for each in QUANTISED),
        (["SVDF"], ["float32"], partial(Draw.svdf, memory_type="float32")),
        ([LSTM], SIGNALS, Draw.lstm),
        (["DEQUANTIZE"], [*QUANTISED, "uint8"], partial(Draw.conversion, to="float32")),
        *((["QUANTIZE"], [*NUMBERS, "uint8"], partial(Draw.conversion, to=to)) for to in QUANTISED),
        (["QUANTIZE"], ["int8"], partial(Draw.conversion, to="uint8")),
        (["QUANTIZE"], QUANTISED, partial(Draw.conversion, to="int32")),
        *((["CAST"], [*NUMBERS, "bool"], partial(Draw.conversion, to=to)) for to in NUMBERS),
    ]
    for maker in (partial(Draw.binary, broadcasts=each) for each in (False, True)):
        table += [(ARITHMETIC, NUMBERS, maker), (["SELECT_V2", "PRELU"], SIGNALS, maker)]
        table += [
            (COMPARISONS, ["int8", "int32", "float32"], maker),
            (["LOGICAL_AND", "LOGICAL_OR"], ["bool"], maker),
        ]
    return ((kind, dtype, maker) for kinds, dtypes, maker in table for kind in kinds for dtype in dtypes)


def _quantization(scale: float, zero_point: int) -> Quantization:
    return Quantization((float(np.float32(scale)),), (zero_point,))


def _words(values: Any) -> Tensor:
    return constant("p", np.array(values, np.int32))
