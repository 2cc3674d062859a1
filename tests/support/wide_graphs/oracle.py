"""Judges a built file without the verdict of the check that let it through."""

from functools import cached_property

import numpy as np

from farm.spec.errors import ModelError
from farm.spec.verdict import VerifyOptions
from tests.support.checks import verify
from workers.npu.errors import NpuError
from workers.pipeline.execute.device import Device, Watcher
from workers.pipeline.execute.recurrent import LSTM
from workers.pipeline.execute.reference import run_model
from workers.pipeline.execute.samples import TensorSpec, random_sample
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.tflite.package import image_of
from workers.pipeline.formats.tflite.read import read_model

_SEED = 7001  # the product's checks count their seeds from 0
_JITTERED_RUNS = 24
# Those whose results may be a step from the reference's. All others, and int8 convolutions, must be exact.
_ROUNDING = {
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL", LSTM),
    *("AVERAGE_POOL_2D", "MEAN", "SUM", "RESIZE_BILINEAR", "SOFTMAX", "QUANTIZE"),
    *("ADD", "SUB", "MUL", "DIV", "SQUARED_DIFFERENCE", "ABS", "NEG", "PRELU", "LEAKY_RELU"),
    *("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ELU", "GELU", "HARD_SWISH"),
    *("EXP", "LOG", "RSQRT", "LOGISTIC", "TANH"),
}


class Oracle:
    """The outputs of LiteRT's reference kernels, and how far rounding can move them.

    A step of rounding in one layer can be many at the outputs. To learn how many, the reference is run again
    with each layer that rounds put a step off.
    """

    def __init__(self, source, inputs=4):
        self._source, self._model = source, read_model(source)
        specs = [*map(TensorSpec.of, self._model.main.inputs)]
        self._samples = [random_sample(specs, _SEED + number) for number in range(inputs)]
        has_lstm = any(each.kind == LSTM for each in self._model.operators())  # only Micro's is the NPU's
        self._expected = self._by_operator(None) if has_lstm else run_model(source, self._samples)

    def judge(self, file):
        """Gives "right", "wrong" or "skipped", and why."""
        verdict = verify(file, self._source, VerifyOptions(seed=_SEED + len(self._samples)))
        for check in (verdict.hazards, verdict.reference):
            if check.result == "fail":
                return "wrong", check.reason
        try:
            if fault := self.output_fault(file):
                return "wrong", fault
        except (ModelError, NpuError) as error:
            return "skipped", f"The file cannot be simulated: {error}"
        skipped = [check.reason for check in (verdict.hazards, verdict.reference) if check.result != "pass"]
        return ("skipped", skipped[0]) if skipped else ("right", "")

    def output_fault(self, file):
        errors = self._errors(self._run(read_image(file), None))
        if errors.any() and (errors > self._allowed).any():
            return f"Largest and mean errors {errors.tolist()}; rounding explains {self._allowed.tolist()}."
        return None

    @cached_property
    def _allowed(self):
        """Twice the worst seen, since a few runs do not meet the worst mix of signs."""
        runs = (self._by_operator(_Jitter(self._model.main, run)) for run in range(_JITTERED_RUNS))
        return 2 * np.max([*map(self._errors, runs)], axis=0)

    def _errors(self, runs):
        """The largest and the mean error of each output."""
        outputs = zip(zip(*runs, strict=True), zip(*self._expected, strict=True), strict=True)
        errors = [np.abs(np.ravel(ours).astype(float) - np.ravel(theirs)) for ours, theirs in outputs]
        return np.array([(each.max(), each.mean()) for each in errors])

    def _by_operator(self, watcher):
        return self._run(image_of(self._model, b""), watcher)

    def _run(self, program, watcher):
        device = Device(program)
        return [[each.copy() for each in device.invoke(sample, watcher)] for sample in self._samples]


class _Jitter(Watcher):
    """Moves all of a tensor the same way in even runs, as a bias in rounding would, and each value in odd."""

    def __init__(self, graph, run):
        self._random, self._is_uniform = np.random.default_rng(run), run % 2 == 0
        self._tensors = {each.outputs[0] for each in graph.operators if _rounds(each)}

    def tensor(self, tensor, values):
        if tensor not in self._tensors:
            return None
        steps = self._random.integers(-1, 1, () if self._is_uniform else values.shape, endpoint=True)
        limits = np.iinfo(values.dtype)
        return np.clip(values.astype(int) + steps, limits.min, limits.max).astype(values.dtype)


def _rounds(operator):
    if operator.kind not in _ROUNDING or not operator.outputs[0].quantization:
        return False
    return operator.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D") or operator.outputs[0].dtype != "int8"
