"""Which of a data set's arrays are a model's inputs and labels, and reading a range of its samples."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np

from farm.spec.errors import UsageError
from farm.spec.scores import LABEL_NAMES, PIECE_BYTES, DataSet, StoredArray
from workers.npu.memory import Array
from workers.pipeline.execute.user_samples import sample_count
from workers.pipeline.graph.model import Model

BlobReader = Callable[[str], bytes]


@dataclass(frozen=True)
class Columns:
    inputs: list[StoredArray]  # in the model's order
    labels: StoredArray | None
    count: int

    def read(self, blob: BlobReader, array: StoredArray, samples: range) -> Array:
        """One flat row for each of those samples."""
        row = prod(array.shape) // self.count * np.dtype(array.dtype).itemsize
        first, skipped = divmod(samples.start * row, PIECE_BYTES)
        pieces = array.pieces[first : -(-samples.stop * row // PIECE_BYTES)]
        data = memoryview(b"".join(map(blob, pieces)))[skipped:][: len(samples) * row]
        return np.frombuffer(data, array.dtype).reshape(len(samples), -1)


def columns_of(data: DataSet, model: Model) -> Columns:
    inputs = _inputs(list(data.arrays), model)
    counts = {
        sample_count(f"The array {array.name!r}", array.shape, tensor.shape)
        for array, tensor in zip(inputs, model.main.inputs, strict=True)
    }
    if len(counts) != 1:
        raise UsageError(
            f"The arrays for the model's inputs hold different numbers of samples: {sorted(counts)}."
        )
    others = [array for array in data.arrays if array not in inputs]
    labels = (
        [data.labels] if data.labels else [each for each in others if _is_named_as_labels(each)] or others
    )
    if len(labels) > 1:
        raise UsageError(
            f"Any of {[each.name for each in labels]} could be the labels. Name one of them labels."
        )
    return Columns(inputs, labels[0] if labels else None, counts.pop())


def _inputs(arrays: list[StoredArray], model: Model) -> list[StoredArray]:
    """By the tensors' names, the signature's, or their numbers; a lone input also by its shape."""
    tensors, by_name = model.main.inputs, {array.name: array for array in arrays}
    spellings = [[tensor.name for tensor in tensors]]
    for signature in model.signatures:
        names = {tensor: name for name, tensor in signature.inputs.items()}
        spellings.append([names.get(tensor, "") for tensor in tensors])
    spellings += (
        [f"{stem}{number}" for number in range(len(tensors))] for stem in ("arr_", "input_", "input")
    )
    for spelling in spellings:
        if len(by_name.keys() & spelling) == len(tensors):
            return [by_name[name] for name in spelling]
    unlabelled = [array for array in arrays if not _is_named_as_labels(array)] or arrays
    fitting = unlabelled if len(unlabelled) == 1 else [each for each in unlabelled if _fits(each, model)]
    if len(tensors) == len(fitting) == 1:
        return fitting
    held = ", ".join(f"{array.name} {list(array.shape)}" for array in arrays)
    taken = ", ".join(f"{tensor.name} {list(tensor.shape)}" for tensor in tensors)
    raise UsageError(
        f"The data holds {held}, and the model takes {taken}. "
        "Give numpy.savez an array for each input, in that order or under those names."
    )


def _is_named_as_labels(array: StoredArray) -> bool:
    return array.name.lower() in LABEL_NAMES


def _fits(array: StoredArray, model: Model) -> bool:
    try:
        return all(sample_count("", array.shape, tensor.shape) for tensor in model.main.inputs)
    except UsageError:
        return False
