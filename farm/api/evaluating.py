"""Running a compiled file on the user's data, and scoring it."""

import io
import logging
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from farm.api.checking import Checking, is_artifact_id, read_or_refuse
from farm.api.session import PathLike
from farm.files import write_atomically
from farm.spec.errors import UsageError
from farm.spec.request import Model
from farm.spec.scores import EvalOptions, Evaluated, Evaluation, Played, RunOptions
from farm.store.artifacts import is_artifact
from farm.store.blobs import read_blob, upload_one
from farm.submission import Request

if TYPE_CHECKING:
    from farm.datasets import Array, Data

# Takes an array of real values for each output, with a row for each sample, and the labels or None.
UserMetric = Callable[[list[Any], Any], float]

log = logging.getLogger(__name__)


class Evaluating(Checking):
    def simulate(
        self,
        file: PathLike,
        inputs: "Data",
        *,
        real: bool = False,
        keep_state: bool = False,
        output: PathLike | None = None,
    ) -> "list[Array]":
        """A compiled file's outputs for one sample or a stack of them. `file` may be an artifact's id.

        The values are as the model stores them, or dequantised if `real`. `output` names a .npz or .npy.
        """
        from farm.datasets import store_data  # numpy is slow to import

        compiled = self._stored(str(file))[0] if is_artifact_id(file) else read_or_refuse(file)
        data = store_data(partial(upload_one, self.store), inputs)
        request = Request("run", compiled, "", None, RunOptions(data.id, keep_state, real), held=data.blobs)
        chunks = self.ask(request, list[Played])
        for note in next((chunk.notes for chunk in chunks if chunk.notes), ()):
            log.warning("%s", note)
        arrays = self._joined(chunk.outputs for chunk in chunks)
        if output is not None:
            _save(Path(output), arrays)
        return list(arrays.values())

    def evaluate(
        self,
        file: PathLike,
        data: "Data",
        *,
        labels: "Data | None" = None,
        model: PathLike | None = None,
        head: int | None = None,
        metric: UserMetric | None = None,
    ) -> Evaluation:
        """Score a compiled file beside its source `model`, which need not be named if this store built it."""
        from farm.datasets import store_data

        compiled = self._stored(str(file))[0] if is_artifact_id(file) else read_or_refuse(file)
        source = read_or_refuse(model) if model else self._source_of(compiled)
        stored = store_data(partial(upload_one, self.store), data, labels, head)
        options = EvalOptions(stored.id, source.sha256 if source else None, keep_outputs=metric is not None)
        blobs = (source.data,) if source else ()
        answer = self.ask(Request("eval", compiled, "", None, options, blobs, stored.blobs), Evaluated)
        if metric is None:
            return answer.evaluation
        arrays = self._joined(answer.kept)
        sides = ([arrays[key] for key in arrays if key.startswith(side)] for side in ("output", "source"))
        ours, theirs = (
            float(metric(outputs, arrays.get("labels"))) if outputs else None for outputs in sides
        )
        return replace(answer.evaluation, metric=ours, source_metric=theirs)

    def _source_of(self, compiled: Model) -> Model | None:
        with self.store.read() as db:
            is_known = is_artifact(db, compiled.sha256)
        return self._stored(compiled.sha256)[1] if is_known else None

    def _joined(self, blobs: Iterable[str]) -> "dict[str, Array]":
        import numpy as np

        first, *rest = (dict(np.load(io.BytesIO(read_blob(self.store, blob)))) for blob in blobs)
        return (
            {key: np.concatenate([each[key] for each in (first, *rest)]) for key in first} if rest else first
        )


def _save(path: Path, arrays: "dict[str, Array]") -> None:
    import numpy as np

    file = io.BytesIO()
    if path.suffix.lower() == ".npz":
        np.savez(file, allow_pickle=False, **arrays)
    elif path.suffix.lower() == ".npy" and len(arrays) == 1:
        np.save(file, arrays["output_0"])
    else:
        raise UsageError(f"{path} must end in .npz, or in .npy if the model has one output.")
    write_atomically(path, file.getvalue())
