"""The user's own inputs, from NumPy's files."""

import io
from collections.abc import Sequence
from math import prod
from zipfile import BadZipFile

import numpy as np

from farm.spec.build import Shape
from farm.spec.errors import UsageError
from workers.npu.memory import Array
from workers.pipeline.execute.samples import Sample, TensorSpec, convert
from workers.pipeline.graph.model import Tensor

MAX_SAMPLES = 10_000


def read_samples(
    files: Sequence[tuple[str, bytes]], inputs: Sequence[Tensor], specs: Sequence[TensorSpec]
) -> list[Sample]:
    """Each file holds one sample or a stack of them: a .npy for one input, a .npz with an array for each.

    Integers are taken as they are stored. Floats are real values, and are quantised if the input is.
    """
    samples: list[Sample] = []
    for name, data in files:
        arrays = _in_input_order(name, _load(name, data), inputs)
        stacks = [_stack(name, array, spec) for array, spec in zip(arrays, specs, strict=True)]
        if len({len(stack) for stack in stacks}) > 1:
            raise UsageError(f"The arrays in {name} hold different numbers of samples.")
        if len(samples) + len(stacks[0]) > MAX_SAMPLES:
            raise UsageError(f"With {name} there are more than {MAX_SAMPLES:,} samples. Choose fewer.")
        samples += map(list, zip(*stacks, strict=True))
    return samples


def _load(name: str, data: bytes) -> dict[str, Array]:
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        return (
            {"": loaded}
            if isinstance(loaded, np.ndarray)
            else {key: np.asarray(loaded[key]) for key in loaded}
        )
    except (ValueError, OSError, EOFError, BadZipFile, MemoryError):
        raise UsageError(
            f"{name} is not a whole .npy or .npz file of numbers. Write it with numpy.save."
        ) from None


def _in_input_order(name: str, arrays: dict[str, Array], inputs: Sequence[Tensor]) -> list[Array]:
    names = [tensor.name for tensor in inputs]
    if sorted(arrays) == sorted(names):
        return [arrays[each] for each in names]
    if len(arrays) == len(names) == 1 or list(arrays) == [f"arr_{index}" for index in range(len(names))]:
        return list(arrays.values())
    raise UsageError(
        f"{name} does not hold one array for each of the model's inputs, {names}. "
        "Give them to numpy.savez in that order, or under those names."
    )


def _stack(name: str, array: Array, spec: TensorSpec) -> Array:
    count = sample_count(name, array.shape, spec.shape)
    return as_stored(name, array, spec._replace(shape=(count, *spec.shape)))


def sample_count(name: str, given: Shape, taken: Shape) -> int:
    """Axes of length 1 do not matter, and the samples of a stack may be flattened."""
    sizes, wanted = ([size for size in shape if size != 1] for shape in (given, taken))
    if not prod(given) or (wanted not in (sizes, sizes[1:]) and given[1:] != (prod(taken),)):
        raise UsageError(f"{name} has the shape {list(given)}, but the model takes {list(taken)}.")
    return prod(given) // prod(taken)


def as_stored(name: str, array: Array, spec: TensorSpec) -> Array:
    if array.dtype.kind == "f" and np.isfinite(array).all():
        return convert(array, TensorSpec(array.shape, array.dtype), spec)
    if array.dtype.kind in "iub" and np.array_equal(array, array.astype(spec.dtype)):
        return array.astype(spec.dtype).reshape(spec.shape)
    raise UsageError(f"{name} holds {array.dtype} values that do not fit the model's {spec.dtype} input.")
