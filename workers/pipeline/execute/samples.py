"""Inputs to run a model on: seeded random values, and the ends of each type's range."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workers.npu.memory import Array
from workers.pipeline.graph.model import Tensor

Sample = list[Array]  # one array for each input of a model

_SEARCH_SEED = 0x5EA2C4  # apart from the small seeds that users and tests give
_EXTREME_TURNS = (4, 8, 11)
_PATCHES = 4  # along each axis that is long enough


class TensorSpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scale: float = 0.0  # 0 when the tensor is not quantised
    zero_point: int = 0

    def in_floats(self, dtype: np.dtype[Any]) -> "TensorSpec":
        """Floats with the range of these integers. A float's range is that of int8 under its scale."""
        limits = np.iinfo(self.dtype)
        stretch = (limits.max - limits.min) / 255
        zero_point = round((self.zero_point - limits.min) / stretch) - 128
        return TensorSpec(self.shape, dtype, self.scale * stretch, zero_point)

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


def initial_state(tensor: Tensor) -> Array:
    """As in TensorFlow Lite Micro. It matters for resources too, which Vela may read before CALL_ONCE."""
    zero = tensor.quantization.zero_point if tensor.quantization and tensor.dtype == "int8" else 0
    return np.full(tensor.shape, zero, tensor.dtype)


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


def searching_sample(specs: Sequence[TensorSpec], number: int) -> Sample:
    """One of a series in which the earlier samples show the most.

    Noise over the whole range saturates many layers, and averages out in deep ones. So most of these are
    patchworks, or quiet noise around zero.
    """
    rng = np.random.default_rng([_SEARCH_SEED, number])
    if number in _EXTREME_TURNS:
        return extreme_samples(specs, _SEARCH_SEED)[_EXTREME_TURNS.index(number)]
    style = _patchwork if number % 3 == 0 else _random_values if number % 6 == 1 else _quiet_values
    return [
        (style if spec.scale and spec.dtype.name != "int32" else _random_values)(spec, rng) for spec in specs
    ]


def _patchwork(spec: TensorSpec, rng: np.random.Generator) -> Array:
    """Patches of loud noise that reaches both ends of the range, and of softer noise around some level."""
    grid = [min(_PATCHES, max(size // _PATCHES, 1)) for size in spec.shape]
    loudness = rng.choice([1.25, 1, 1 / 4, 1 / 16], grid)
    loudness.flat[0] = 1.25
    level = np.where(loudness >= 1, 0, rng.uniform(-0.75, 0.75, grid) * rng.integers(0, 2, grid))
    patches = np.stack([loudness, level]).astype(np.float32)
    for axis, (size, count) in enumerate(zip(spec.shape, grid, strict=True)):
        if count > 1:
            patches = patches.take(np.arange(size) * count // size, axis + 1)
    low, high = _ends(spec).astype(float)
    noise = 2 * rng.random(spec.shape, np.float32) - 1
    return _within_range((noise * patches[0] + patches[1]) * ((high - low) / 2) + (high + low) / 2, spec)


def _quiet_values(spec: TensorSpec, rng: np.random.Generator) -> Array:
    low, high = _ends(spec).astype(float)
    zero = 0 if spec.dtype.kind == "f" else spec.zero_point
    return _within_range(rng.normal(zero, (high - low) * 2 ** rng.uniform(-6, -3), spec.shape), spec)


def _within_range(values: Array, spec: TensorSpec) -> Array:
    return np.asarray(
        np.clip(values if spec.dtype.kind == "f" else np.rint(values), *_ends(spec)), spec.dtype
    )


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
