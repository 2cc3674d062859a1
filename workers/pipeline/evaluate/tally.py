"""Sums over a chunk of samples, which add up to an Evaluation."""

import io
from collections.abc import Sequence
from math import sqrt

import numpy as np
from msgspec import Struct

from farm.spec.errors import UsageError
from farm.spec.scores import Evaluation, OutputError
from workers.npu.memory import Array
from workers.pipeline.evaluate.classes import labelled, predicted
from workers.pipeline.evaluate.data import BlobReader, Columns
from workers.pipeline.evaluate.player import Player, batched, converted, real
from workers.pipeline.execute.samples import TensorSpec

_MUCH_CLIPPING = 0.1  # data that is scaled as in training stays well under this share


class ErrorSums(Struct, frozen=True):
    largest: float
    total: float
    squares: float
    source_squares: float


class Tally(Struct, frozen=True):
    samples: int
    clipped: float  # the samples' shares of values that lie outside an input's range
    errors: tuple[ErrorSums, ...]
    right: int | None
    source_right: int | None
    agreeing: int | None


def input_stacks(
    player: Player, columns: Columns, blob: BlobReader, samples: range
) -> tuple[list[Array], float]:
    """The samples as the model stores them, and the greatest share of an input's values that is clipped."""
    stacks, clipped = [], 0.0
    for array, tensor in zip(columns.inputs, player.inputs, strict=True):
        rows, steps = columns.read(blob, array, samples), TensorSpec.of(player.quantised(tensor))
        stacks.append(player.stored(f"The array {array.name!r}", rows, tensor))
        if steps.scale and steps.dtype.kind in "iu":
            values = rows if rows.dtype.kind == "f" else real(stacks[-1], tensor)
            limits = np.iinfo(steps.dtype)
            low, high = (np.array([limits.min - 1, limits.max + 1]) - steps.zero_point) * steps.scale
            clipped = max(clipped, float(np.mean((values < low) | (values > high))))
    return stacks, clipped


def check_interfaces(player: Player, source: Player) -> None:
    ours, theirs = (
        [[each.size for each in side] for side in (one.inputs, one.outputs)] for one in (player, source)
    )
    if ours != theirs:
        raise UsageError(
            f"The file was not compiled from this model: its inputs and outputs have {ours} values, "
            f"and the model's have {theirs}."
        )


def tally_chunk(
    player: Player,
    source: Player | None,
    columns: Columns,
    head: int | None,
    blob: BlobReader,
    samples: range,
    lenient: bool,
) -> tuple[Tally, dict[str, Array]]:
    """The sums, and the arrays that a metric takes. If `lenient`, labels need not be classes."""
    stacks, clipped = input_stacks(player, columns, blob, samples)
    ours = [*map(real, player.play(stacks), player.outputs)]
    theirs = []
    if source:
        theirs = [
            *map(real, source.play([*map(converted, stacks, player.inputs, source.inputs)]), source.outputs)
        ]
    arrays = {f"output_{number}": batched(each) for number, each in enumerate(ours)}
    arrays |= {f"source_{number}": batched(each) for number, each in enumerate(theirs)}
    guesses = source_guesses = truth = None
    if head is not None:
        steps = player.quantised(player.outputs[head])
        guesses, source_guesses = (predicted(side[head], steps) if side else None for side in (ours, theirs))
    if columns.labels:
        rows = columns.read(blob, columns.labels, samples)
        shape = columns.labels.shape
        arrays["labels"] = rows.reshape(len(rows), *shape[shape[:1] == (columns.count,) :])
        try:
            truth = None if head is None else labelled(rows, player.outputs[head].size)
        except UsageError:
            if not lenient:
                raise
    matches = _equal(guesses, truth), _equal(source_guesses, truth), _equal(guesses, source_guesses)
    return Tally(
        len(samples), clipped * len(samples), tuple(map(_error_sums, ours, theirs)), *matches
    ), arrays


def evaluation(tallies: Sequence[Tally], player: Player, names: tuple[str, str | None, str]) -> Evaluation:
    """`names` are the blobs of the file, its source and the data set."""
    count = sum(each.samples for each in tallies)

    def share(field: str) -> float | None:
        counts = [getattr(each, field) for each in tallies]
        return None if None in counts else sum(counts) / count

    outputs = [
        OutputError(
            tensor.name,
            step=TensorSpec.of(player.quantised(tensor)).scale or None,
            largest=max(each.largest for each in sums),
            mean=sum(each.total for each in sums) / (count * tensor.size or 1),
            relative=sqrt(
                sum(each.squares for each in sums) / (sum(each.source_squares for each in sums) or 1)
            ),
        )
        for tensor, sums in zip(
            player.outputs, zip(*(each.errors for each in tallies), strict=True), strict=False
        )
    ]
    notes = ["The model has state, and each sample started from its first values."] * player.has_state
    if not names[1]:
        notes.append("There is no source model to compare with. Name a .tflite one with --model.")
    accuracy, source_accuracy, agreement = map(share, ("right", "source_right", "agreeing"))
    notes += clipping_notes(share("clipped") or 0)
    return Evaluation(*names, count, accuracy, source_accuracy, agreement, tuple(outputs), tuple(notes))


def clipping_notes(share: float) -> list[str]:
    note = f"{share:.0%} of the values were clipped to the input's range. Are they scaled as in training?"
    return [note] * (share > _MUCH_CLIPPING)


def as_npz(arrays: dict[str, Array]) -> bytes:
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    return file.getvalue()


def _equal(a: Array | None, b: Array | None) -> int | None:
    return None if a is None or b is None else int(np.sum(a == b))


def _error_sums(ours: Array, theirs: Array) -> ErrorSums:
    a, b = (np.nan_to_num(each.astype(np.float32)).astype(np.float64).ravel() for each in (ours, theirs))
    errors = np.abs(a - b)
    return ErrorSums(*map(float, (errors.max(initial=0), errors.sum(), np.sum(errors**2), np.sum(b**2))))
