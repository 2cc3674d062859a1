"""Data sets as the store holds them, and what a compiled file scores on one."""

from msgspec import Struct

from farm.spec.build import Shape

PIECE_BYTES = 1 << 20  # of an array, so that no process holds much of it at once
LABEL_NAMES = {"y", "label", "labels", "target", "targets", "y_true", "y_val", "y_test", "test_labels"}


class StoredArray(Struct, frozen=True):
    """An array's bytes in C order, as blobs of `PIECE_BYTES`. Only a worker can tell where samples start."""

    name: str
    dtype: str  # numpy's, such as "<f4"
    shape: Shape
    pieces: tuple[str, ...]


class DataSet(Struct, frozen=True):
    """It is a blob itself, whose SHA-256 is the data set's id."""

    arrays: tuple[StoredArray, ...]
    labels: StoredArray | None = None
    head: int | None = None  # the output that holds the classes' scores, if several could


class RunOptions(Struct, frozen=True):
    """Of a request to run a compiled file, which is its model."""

    data: str  # a DataSet
    keep_state: bool = False
    real: bool = False


class Played(Struct, frozen=True):
    """What came of running one chunk."""

    outputs: str  # an .npz
    notes: tuple[str, ...]


class EvalOptions(Struct, frozen=True):
    """Of a request to score a compiled file, which is its model."""

    data: str  # a DataSet
    source: str | None  # a blob
    keep_outputs: bool = False  # for a metric of the user's own, whose labels need not be classes


class OutputError(Struct, frozen=True):
    """How far one output is from the source model's, in real values."""

    name: str
    step: float | None  # the size of one step of its quantisation
    largest: float
    mean: float
    relative: float  # the RMS of the errors, over that of the source model's values


class Evaluation(Struct, frozen=True):
    """Shares are from 0 to 1, and None where the labels, the source model or the classes are lacking."""

    artifact: str
    source: str | None
    data_id: str
    samples: int
    accuracy: float | None
    source_accuracy: float | None
    agreement: float | None  # on the top class
    outputs: tuple[OutputError, ...]
    notes: tuple[str, ...] = ()
    metric: float | None = None  # the user's own, which is not stored
    source_metric: float | None = None

    @property
    def output_error(self) -> float | None:
        return max((output.relative for output in self.outputs), default=None)


class Evaluated(Struct, frozen=True):
    evaluation: Evaluation
    kept: tuple[str, ...]  # if they were asked for, an .npz of each chunk's outputs and labels
