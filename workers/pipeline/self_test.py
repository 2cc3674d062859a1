"""The input and the expected outputs of a firmware's self-test.

The NPU is exact, but a device's CPU kernels are not LiteRT's, and later layers amplify a difference of one
step. So each CPU operator is computed as on a device, or else is jittered to see how far the outputs move.
"""

from typing import NamedTuple

import numpy as np

from farm.spec.errors import ModelError
from workers.npu.errors import NpuError
from workers.pipeline.execute.device import Device
from workers.pipeline.execute.micro_dense import is_integer_dense, micro_dense
from workers.pipeline.execute.pitfalls import COMPARISONS
from workers.pipeline.execute.program import Program, load_program
from workers.pipeline.execute.recurrent import LSTM
from workers.pipeline.execute.samples import Array, Sample, TensorSpec, random_sample
from workers.pipeline.formats.tflite.graph import Operator, Tensor

_SEEDS = 4  # inputs to try, for one whose outputs vary
# Each trial moves every doubtful value, where a real kernel moves a few. The margin covers unlucky trials.
_TRIALS, _MARGIN = 4, 2
_FLOAT_JITTER = 1e-5  # of a tensor's largest value: about a hundred roundings in single precision
_LEAST_CONTRAST = 4  # an output shows faults only if its values span this many tolerances

_COPIES = {
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "REVERSE_V2", "GATHER", "GATHER_ND", "SELECT_V2"),
    *("PAD", "PADV2", "MIRROR_PAD", "CONCATENATION", "PACK", "UNPACK", "BROADCAST_TO"),
    *("SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "RESIZE_NEAREST_NEIGHBOR"),
    *("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"),
    *("MAXIMUM", "MINIMUM", "MAX_POOL_2D", "REDUCE_MAX", "REDUCE_MIN", "CAST", "DEQUANTIZE"),
    *("READ_VARIABLE", "IF", "WHILE"),
}
# On integers, LiteRT's kernels for these equal TensorFlow Lite Micro's. The tests compare them.
SAME_ON_INTEGERS = {
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "AVERAGE_POOL_2D", "RESIZE_BILINEAR", "QUANTIZE"),
    *("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "ABS", "LEAKY_RELU", "PRELU", "LOGISTIC", "TANH", "SOFTMAX"),
}
_AS_IN_MICRO = {LSTM, "SVDF", "CUSTOM"}  # `Device` already runs these as the runtime does


class SelfTest(NamedTuple):
    inputs: Sample
    outputs: list[Array]  # of a first inference
    tolerances: list[float]  # for each output, in its stored units


def make_self_test(file: bytes) -> SelfTest:
    program = load_program(file)
    for operator in program.model.operators():
        if operator.kind in COMPARISONS and operator.inputs[0].dtype == "int16":
            raise _no_test(f"LiteRT's 16-bit {operator.kind} differs from a device's")
    specs = [TensorSpec.of(tensor) for tensor in program.model.main.inputs]
    for seed in range(_SEEDS):
        test = _test_with(program, random_sample(specs, seed))
        if any(map(_shows_faults, test.outputs, test.tolerances)):
            return test
    if any(test.tolerances):
        raise _no_test("the rounding of its operators on the CPU moves the outputs as much as a fault would")
    return test


def _test_with(program: Program, sample: Sample) -> SelfTest:
    board = _Board(program)
    try:
        outputs = board.invoke(sample)
        trials = [_Board(program, seed).invoke(sample) for seed in range(_TRIALS * board.has_doubts)]
    except NpuError as error:
        raise _no_test(f"the simulator cannot run it: {error}") from None
    if missing := board.cpu.missing + board.cpu.approximated:
        raise _no_test(f"no reference kernel runs {missing[0].label}")
    tolerances = [
        _MARGIN * max((_distance(output, trial[index]) for trial in trials), default=0)
        for index, output in enumerate(outputs)
    ]
    return SelfTest(sample, outputs, tolerances)


class _Board(Device):
    """A device with TensorFlow Lite Micro's kernels. With a seed, it jitters the doubtful results."""

    def __init__(self, program: Program, seed: int | None = None) -> None:
        super().__init__(program)
        self.has_doubts = False
        self._has_doubtful_floats = False
        self._random = None if seed is None else np.random.default_rng(seed)

    def run_cpu(self, operator: Operator) -> list[Array]:
        if is_integer_dense(operator):
            return [micro_dense(operator, [self.arena.read(tensor) for tensor in operator.inputs])]
        return [
            self._jittered(tensor, values) if self._is_doubtful(operator, tensor) else values
            for tensor, values in zip(operator.outputs, super().run_cpu(operator), strict=True)
        ]

    def _is_doubtful(self, operator: Operator, result: Tensor) -> bool:
        if operator.kind in _COPIES:
            return False
        if result.is_float:  # its rounding depends on the compiler and the maths library
            return True
        if operator.kind == "QUANTIZE" and operator.inputs[0].is_float:
            return self._has_doubtful_floats
        is_scaled = result.quantization is not None and result.dtype in ("int8", "uint8", "int16")
        return is_scaled and operator.kind not in SAME_ON_INTEGERS | _AS_IN_MICRO

    def _jittered(self, tensor: Tensor, values: Array) -> Array:
        self.has_doubts = True
        self._has_doubtful_floats |= tensor.is_float
        if self._random is None:
            return values
        signs = self._random.choice((-1, 1), values.shape)
        if tensor.is_float:
            largest = np.abs(values[np.isfinite(values)]).max(initial=0)
            return np.asarray(values + signs * _FLOAT_JITTER * largest, values.dtype)
        limits = np.iinfo(values.dtype)
        return np.asarray(np.clip(values + signs, limits.min, limits.max), values.dtype)


def _distance(first: Array, second: Array) -> float:
    finite = np.isfinite(first) & np.isfinite(second)
    return float(np.abs(first[finite].astype(np.float64) - second[finite]).max(initial=0))


def _shows_faults(output: Array, tolerance: float) -> bool:
    """Whether a wrong result would stand out. Outputs that are all one value prove the least."""
    if output.size > 1:
        span = _distance(output, np.full_like(output, output.min()))
    elif output.dtype.kind in "iu" and output.itemsize <= 2:
        span = 256**output.itemsize
    else:
        span = _distance(output, np.zeros_like(output)) if tolerance else 1
    return span > _LEAST_CONTRAST * tolerance


def _no_test(reason: str) -> ModelError:
    return ModelError(f"There is no self-test, because {reason}.")
