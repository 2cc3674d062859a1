"""Runs a few operators on their own, which is quick, and works whatever else the model holds."""

from collections.abc import Sequence

import numpy as np

from workers.npu.memory import Array
from workers.pipeline.execute.device import Device
from workers.pipeline.execute.reference import run_model
from workers.pipeline.execute.samples import Sample, TensorSpec, extreme_samples, random_sample
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.graph.model import Model, Subgraph, Tensor

# Enough random values to meet a rounding that differs in one case out of thousands.
_RANDOM_VALUES = 1 << 15
_MAX_RUNS = 256
_LARGE = 1 << 20  # one random sample of this many values holds the extremes, and every value


def run_region(graph: Subgraph, samples: Sequence[Sample]) -> list[list[Array]]:
    return run_model(write_model(Model([graph])), samples)


def simulate(compiled: bytes, samples: Sequence[Sample]) -> list[list[Array]]:
    device = Device(read_image(compiled))
    return [device.invoke(sample) for sample in samples]


def every_value(tensor: Tensor) -> list[Sample]:
    """Samples for one 8-bit or 16-bit input that count through all the values of its type."""
    limits = np.iinfo(tensor.dtype)
    values = np.arange(limits.min, limits.max + 1, dtype=tensor.dtype)
    runs = -(-len(values) // tensor.size)
    return [[each.reshape(tensor.shape)] for each in np.resize(values, (runs, tensor.size))]


def searching_samples(graph: Subgraph) -> list[Sample]:
    """The extremes, all values if the graph may be elementwise, and last, random ones."""
    specs, size = [*map(TensorSpec.of, graph.inputs)], graph.outputs[0].size
    first, *others = graph.inputs
    samples = []
    if max(first.size, size) < _LARGE:
        samples += extreme_samples(specs)
        if not others and first.size == size and first.dtype in ("int8", "uint8", "int16"):
            samples += every_value(first)
    runs = min(-(-_RANDOM_VALUES // size), -(-_LARGE // (first.size or 1)), _MAX_RUNS)
    return samples + [random_sample(specs, seed) for seed in range(runs)]


def identical(first: Sequence[Sequence[Array]], second: Sequence[Sequence[Array]]) -> bool:
    """Bit for bit, so that a NaN equals itself."""
    runs = zip(first, second, strict=True)
    return all(a.tobytes() == b.tobytes() for run in runs for a, b in zip(*run, strict=True))


def within_a_step(first: Sequence[Sequence[Array]], second: Sequence[Sequence[Array]]) -> bool:
    pairs = (pair for run in zip(first, second, strict=True) for pair in zip(*run, strict=True))
    return all(np.abs(a.ravel().astype(int) - b.ravel()).max() <= 1 for a, b in pairs)
