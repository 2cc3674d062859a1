"""Inputs to run a model on: seeded random values, and the ends of each type's range."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers.pipeline.formats.tflite.graph import Tensor

Array = NDArray[Any]
Sample = list[Array]  # one array for each input of a model


class TensorSpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scale: float = 0.0  # 0 when the tensor is not quantised
    zero_point: int = 0

    @classmethod
    def of(cls, tensor: Tensor) -> "TensorSpec":
        if tensor.dtype == "resource":
            return cls((), np.dtype(bool))  # a handle has no contents
        spec, quantization = cls(tensor.shape, np.dtype(tensor.dtype)), tensor.quantization
        return (
            spec._replace(scale=quantization.scale, zero_point=quantization.zero_point)
            if quantization
            else spec
        )


def convert(values: Array, source: TensorSpec, target: TensorSpec) -> Array:
    """The same real numbers, in the target's type and shape."""
    if source.dtype != target.dtype:
        if source.dtype.kind != "f":
            values = (values.astype(np.float64) - source.zero_point) * (source.scale or 1)
        if target.dtype.kind != "f":
            steps, limits = values / (target.scale or 1), np.iinfo(target.dtype)
            values = np.clip(
                np.trunc(steps + np.copysign(0.5, steps)) + target.zero_point, limits.min, limits.max
            )
    return np.asarray(values, target.dtype).reshape(target.shape)


def random_sample(specs: Sequence[TensorSpec], seed: int) -> Sample:
    rng = np.random.default_rng(seed)
    return [_random_values(spec, rng) for spec in specs]


def extreme_samples(specs: Sequence[TensorSpec], seed: int = 0) -> list[Sample]:
    """A random mix of the lowest and highest value, then all lowest, then all highest."""
    rng = np.random.default_rng(seed)
    return [
        [rng.choice(_ends(spec), spec.shape) for spec in specs],
        *([np.full(spec.shape, _ends(spec)[end]) for spec in specs] for end in (0, 1)),
    ]


def seeded_samples(specs: Sequence[TensorSpec], random: int = 2, seed: int = 0) -> list[Sample]:
    """`random` random samples, then the three extreme ones."""
    return [random_sample(specs, seed + n) for n in range(random)] + extreme_samples(specs, seed)


def _random_values(spec: TensorSpec, rng: np.random.Generator) -> Array:
    low, high = _ends(spec)
    if spec.dtype.kind == "f":
        return np.asarray(rng.uniform(low, high, spec.shape), spec.dtype)
    return np.asarray(rng.integers(int(low), int(high), spec.shape, endpoint=True), spec.dtype)


def _ends(spec: TensorSpec) -> Array:
    if spec.dtype.kind == "f":
        reach = (np.array([-128, 127]) - spec.zero_point) * spec.scale if spec.scale else [-1, 1]
        return np.array(reach, spec.dtype)
    if spec.dtype.kind in "iu" and (spec.dtype.itemsize <= 2 or spec.scale):
        limits = np.iinfo(spec.dtype)
        return np.array([limits.min, limits.max], spec.dtype)
    return np.array([0, 1], spec.dtype)  # flags, and indices that must stay in range
