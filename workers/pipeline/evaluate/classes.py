"""Which output of a model scores the classes, and which class a row of scores or of labels means."""

from collections.abc import Sequence
from math import prod

import numpy as np

from farm.spec.errors import UsageError
from workers.npu.memory import Array
from workers.pipeline.evaluate.data import Columns
from workers.pipeline.execute.samples import TensorSpec
from workers.pipeline.graph.model import Tensor

_INT16_SIGMOID = 2**-15  # its scale: int16 has no zero point to show that a value has no sign
_OTHER_LABELS = "For other labels, give Farm.evaluate a metric."


def find_head(outputs: Sequence[Tensor], columns: Columns, chosen: int | None) -> int | None:
    """The output that is a vector of scores. Raises `UsageError` if there are labels, and it is in doubt."""
    vectors = [number for number, each in enumerate(outputs) if each.size == max(each.shape, default=1)]
    if chosen is not None and chosen not in vectors:
        raise UsageError(f"Output {chosen} is not a vector of scores. Those that are: {vectors or 'none'}.")
    heads = vectors if chosen is None else [chosen]
    if labels := columns.labels:
        width = prod(labels.shape) / columns.count
        heads = [each for each in heads if width in (1, outputs[each].size)]
        if not heads or (columns.count > 1 and labels.shape[:1] != (columns.count,)):
            raise UsageError(
                f"The labels' shape, {list(labels.shape)}, is neither an index nor a one-hot row "
                f"for each of {columns.count:,} samples: the outputs are "
                f"{[list(each.shape) for each in outputs]}. {_OTHER_LABELS}"
            )
        if len(heads) > 1:
            raise UsageError(f"Any of the outputs {heads} could score the classes. Choose one with --head.")
        return heads[0]
    return heads[0] if len(heads) == 1 and (chosen is not None or outputs[heads[0]].size > 1) else None


def predicted(real: Array, steps: Tensor) -> Array:
    """The first of the highest scores. A lone one is class 1's probability, or its logit if signed."""
    rows = real.reshape(len(real), -1)
    if steps.size > 1:
        return np.asarray(rows.argmax(axis=1))
    spec = TensorSpec.of(steps)
    if spec.dtype.kind in "iu" and spec.scale:
        lowest = (np.iinfo(spec.dtype).min - spec.zero_point) * spec.scale
        if lowest < 0 and spec.scale != _INT16_SIGMOID:
            return (rows[:, 0] > 0).astype(int)
    return (rows[:, 0] > 0.5).astype(int)


def labelled(rows: Array, scores: int) -> Array:
    classes = max(scores, 2)
    if rows.shape[1] > 1:
        if ((rows == rows.max(axis=1, keepdims=True)).sum(axis=1) != 1).any():
            raise UsageError(f"A row of the labels does not mark exactly one class. {_OTHER_LABELS}")
        return np.asarray(rows.argmax(axis=1))
    if (wrong := rows[~np.isin(rows, range(classes))]).size:
        raise UsageError(
            f"The labels hold {wrong[0]}, and the model's classes are 0 to {classes - 1}. {_OTHER_LABELS}"
        )
    return rows[:, 0]
