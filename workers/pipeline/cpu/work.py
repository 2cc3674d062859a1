"""Which kernel an operator runs on the CPU, and how often that kernel goes round each of its loops."""

from itertools import takewhile
from math import prod
from typing import NamedTuple

from workers.npu.rounding import round_up
from workers.pipeline.graph.model import ABSENT, Operator, Tensor
from workers.pipeline.image import HANDOVER

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
ARITHMETIC = (
    "ADD",
    "SUB",
    "MUL",
    "DIV",
    "FLOOR_DIV",
    "FLOOR_MOD",
    "SQUARED_DIFFERENCE",
    "MAXIMUM",
    "MINIMUM",
)
COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
BROADCASTING = (*ARITHMETIC, *COMPARISONS, "LOGICAL_AND", "LOGICAL_OR", "SELECT_V2", "PRELU")
REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX")
POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
ROW_WISE = ("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "CUMSUM")
NESTED_LOOPS = (
    *("PAD", "PADV2", "SLICE", "STRIDED_SLICE", "TRANSPOSE", "MIRROR_PAD", "DEPTH_TO_SPACE"),
    *(
        "SPACE_TO_DEPTH",
        "BATCH_TO_SPACE_ND",
        "SPACE_TO_BATCH_ND",
        "RESIZE_BILINEAR",
        "RESIZE_NEAREST_NEIGHBOR",
    ),
)
_DATA_OPERAND = {"SPLIT": 1, "FILL": 1, "SELECT_V2": 1, "TRANSPOSE_CONV": 2}  # where it is not the first
_VECTOR = 16  # bytes in one of Helium's registers
_UNROLLED = 4  # CMSIS-NN works on this many sums at once, and on those left over one by one


class KernelWork(NamedTuple):
    kernel: str  # such as "ADD int8 broadcast"
    loops: tuple[int, ...]  # the first is 1, for what a call costs whatever its size


def work_of(operator: Operator) -> KernelWork:
    if operator.kind in ("VAR_HANDLE", "CALL_ONCE"):  # each only looks at what start-up has left
        return KernelWork("VAR_HANDLE", (1,))
    if operator.kind in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
        return KernelWork(operator.kind, (1, (operator.inputs + operator.outputs)[1].nbytes))
    if operator.kind == HANDOVER:  # a plain copy, as an assignment is
        return KernelWork(
            "ASSIGN_VARIABLE", (1, sum(each.nbytes for each in operator.inputs + operator.outputs))
        )
    data, output = operator.inputs[_DATA_OPERAND.get(operator.kind, 0)], operator.outputs[0]
    types = data.dtype if data.dtype == output.dtype else f"{data.dtype}>{output.dtype}"
    path, loops = _loops(operator, data, output)
    return KernelWork(f"{operator.label} {types} {path}".strip(), (1, *loops))


def stream_work(operator: Operator) -> KernelWork:
    """What the runtime and the driver do around one command stream."""
    return KernelWork("ethos-u", (1, len(operator.inputs) + len(operator.outputs)))


def _loops(operator: Operator, x: Tensor, y: Tensor) -> tuple[str, tuple[int, ...]]:
    """The path that the kernel takes, if it has several, and the trips of that path's loops."""
    kind, inputs, options = operator.kind, operator.inputs, operator.options
    if kind in BROADCASTING and any(each.shape != y.shape for each in inputs):
        return "broadcast", _nest(y)
    if kind in ("MAXIMUM", "MINIMUM", "PRELU"):
        return "", _nest(y)
    if kind == "BROADCAST_TO":  # it copies the run that lies inside the last axis to be repeated
        same = takewhile(lambda sizes: sizes[0] == sizes[1], zip(x.shape[::-1], y.shape[::-1], strict=False))
        run = prod(size for size, _ in same) or 1
        return "", (y.size, y.size // run, x.size // run)
    if kind in NESTED_LOOPS:
        stepped = kind == "STRIDED_SLICE" and inputs[3].is_constant and inputs[3].values[-1] != 1
        read = min(x.size, y.size)
        return "stepped" * bool(stepped), (
            *_nest(x if kind == "SPACE_TO_DEPTH" else y),
            read,
            y.size * len(y.shape),
        )
    if kind in REDUCTIONS:
        spatial = kind == "MEAN" and len(x.shape) == 4 and y.shape == (x.shape[0], 1, 1, x.shape[3])
        return "spatial" * spatial, (x.size, x.size * len(x.shape), y.size)
    if kind in POOLS:
        taps = _rows(y) * min(options.filterHeight, x.shape[1]) * min(options.filterWidth, x.shape[2])
        return "", (y.size, _rows(y), taps * y.shape[3], taps * round_up(y.shape[3], _VECTOR))
    if kind in ROW_WISE:
        return "", (y.size, _rows(y))
    match kind:
        case "ARG_MAX" | "ARG_MIN":
            return "", (x.size, y.size)
        case "CONCATENATION" | "PACK":
            return "", (y.size, len(inputs), len(inputs) * prod(y.shape[: options.axis]))
        case "SPLIT" | "SPLIT_V" | "UNPACK":
            parts = len(operator.outputs)
            axis = options.axis if kind == "UNPACK" else inputs[0 if kind == "SPLIT" else 2].values.item()
            return "", (x.size, parts, parts * prod(x.shape[:axis]))
        case "GATHER":
            outer = prod(x.shape[: options.axis])
            return "", (y.size, outer, outer * inputs[1].size)
        case "GATHER_ND":
            return "", (y.size, _rows(inputs[1]), inputs[1].size)
        case "ADD_N":
            return "", (y.size, y.size * len(inputs))
        case "CONV_2D" | "TRANSPOSE_CONV":
            _, height, width, depth = inputs[1].shape
            pixels, taps = _rows(y if kind == "CONV_2D" else x), height * width
            sums = pixels * y.shape[3]
            gathered = pixels * height, pixels * taps, pixels * taps * depth, sums * taps
            per_pixel = y.shape[3] * round_up(taps * depth, _VECTOR)
            return "1x1" * (taps == 1), (
                y.size,
                *gathered,
                pixels * per_pixel,
                pixels % _UNROLLED * per_pixel,
            )
        case "DEPTHWISE_CONV_2D":
            taps = inputs[1].shape[1] * inputs[1].shape[2]
            if x.dtype == "int8" and x.shape[3] == 1 < y.shape[3]:  # CMSIS-NN makes a convolution of it
                sums = y.size * round_up(taps, _VECTOR)
                return "one channel", (
                    y.size,
                    _rows(y) * inputs[1].shape[1],
                    _rows(y) * taps,
                    sums,
                    inputs[1].size,
                )
            plain = x.shape[3] == y.shape[3] and options.dilationHFactor == options.dilationWFactor == 1
            return "" if plain else "general", (y.size, _rows(y), _rows(y) * taps, y.size * taps)
        case "FULLY_CONNECTED":
            depth = round_up(inputs[1].shape[-1], _VECTOR)
            return "", (y.size, _rows(y), y.size * depth, _rows(y) * (y.shape[-1] % _UNROLLED) * depth)
        case "BATCH_MATMUL":
            depth = x.shape[-2 if options.adjX else -1]
            transposed = 0 if options.adjY or inputs[1].is_constant else inputs[1].size
            return "", (y.size, _rows(y), y.size * round_up(depth, _VECTOR), y.size * depth, transposed)
        case "SVDF":
            features, times = x.shape[0] * inputs[1].size, x.shape[0] * inputs[2].size
            return inputs[2].dtype, (y.size, x.shape[0] * inputs[1].shape[0], features, times)
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            weights = sum(each.size for each in inputs[1:9] if each is not ABSENT)
            return "", (y.size, _rows(y), _rows(y) * weights)
        case "SHAPE":
            return "", ()
    return "", (y.size,)


def _rows(tensor: Tensor) -> int:
    return prod(tensor.shape[:-1])


def _nest(tensor: Tensor) -> tuple[int, int, int]:
    """The trips of the three innermost loops over a tensor."""
    return tensor.size, _rows(tensor), prod(tensor.shape[:-2])
