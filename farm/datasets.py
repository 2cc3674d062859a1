"""Reading the user's arrays piece by piece, so that a data set of any size passes through little memory."""

import io
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

import msgspec
import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from farm.spec.errors import UsageError
from farm.spec.scores import LABEL_NAMES, PIECE_BYTES, DataSet, StoredArray

Array = NDArray[Any]
Data = str | os.PathLike[str] | Array | Sequence[Array] | Mapping[str, Array]
Put = Callable[[bytes], str]  # stores a blob, and gives its name

MAX_BYTES = 64 << 30  # of one array
MAX_ARRAYS = 256


class StoredData(NamedTuple):
    id: str
    blobs: tuple[str, ...]  # all that a job on it must hold


def store_data(put: Put, data: Data, labels: Data | None = None, head: int | None = None) -> StoredData:
    """`labels` take the place of any that `data` holds."""
    arrays = _stored(put, data)
    named = [each for each in arrays if each.name.lower() in LABEL_NAMES]
    given = None
    if labels is not None:
        found = _stored(put, labels)
        found = [each for each in found if each.name.lower() in LABEL_NAMES] or found
        if len(found) != 1:
            raise UsageError("The labels must be one array, or an .npz with an array named labels.")
        arrays, given = [each for each in arrays if each not in named] or arrays, found[0]
    index = put(msgspec.json.encode(DataSet(tuple(arrays), given, head)))
    pieces = (piece for each in (*arrays, *filter(None, [given])) for piece in each.pieces)
    return StoredData(index, (index, *dict.fromkeys(pieces)))


def _stored(put: Put, data: Data) -> list[StoredArray]:
    name = str(data) if isinstance(data, str | os.PathLike) else "The data"
    try:
        arrays = [_store_array(put, name, key, stream) for key, stream in _streams(data)]
    except OSError as error:
        raise UsageError(f"Cannot read {name}: {error.strerror or error}.") from None
    except (ValueError, EOFError, BadZipFile, ZlibError, RuntimeError, NotImplementedError):
        raise UsageError(
            f"{name} is not a whole .npy or .npz file of numbers. Write it with numpy.save."
        ) from None
    if not (numeric := [each for each in arrays if each]):
        raise UsageError(f"{name} holds no array of numbers.")
    return numeric


def _streams(data: Data) -> Iterator[tuple[str, IO[bytes]]]:
    """Each array's name, and its bytes as a .npy file."""
    if not isinstance(data, str | os.PathLike):
        listed = [data] if isinstance(data, np.ndarray) else data
        named = listed if isinstance(listed, Mapping) else {f"arr_{n}": each for n, each in enumerate(listed)}
        for key, array in named.items():
            with _saved(array) as stream:
                yield key, stream
        return
    with Path(data).open("rb") as file:
        is_archive = file.peek(2).startswith(b"PK")
        if not is_archive:
            yield "arr_0", file
            return
        archive = ZipFile(file)
        members = [member for member in archive.namelist() if member.endswith(".npy")]
        if len(members) > MAX_ARRAYS:
            raise UsageError(f"{data} holds more than {MAX_ARRAYS} arrays. Stack the samples in one.")
        has_test_split = any("test" in member.lower() for member in members)  # as Keras's data sets do
        for member in members:
            if not (has_test_split and "train" in member.lower()):
                with archive.open(member) as stream:
                    yield member.removesuffix(".npy"), stream


@contextmanager
def _saved(array: Array) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as file:
        np.save(file, array, allow_pickle=False)
        file.seek(0)
        yield file


def _store_array(put: Put, file: str, name: str, stream: IO[bytes]) -> StoredArray | None:
    """None for what is not numbers, such as the names of files or classes."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, by_columns, dtype = read_header(stream)
    if dtype.kind not in "biuf":
        if name.lower() in LABEL_NAMES:
            raise UsageError(
                f"The labels in {file} are not numbers. Save each class's index, or one-hot rows."
            )
        return None
    if not 0 <= (size := prod(shape) * dtype.itemsize) <= MAX_BYTES:
        raise UsageError(f"An array in {file} is over the limit of {MAX_BYTES >> 30} GiB.")
    if by_columns:  # no sample lies in one piece, so this alone is read whole
        stream = io.BytesIO(np.frombuffer(stream.read(size), dtype).reshape(shape, order="F").tobytes())
    pieces = []
    for start in range(0, size, PIECE_BYTES):
        wanted = min(PIECE_BYTES, size - start)
        if len(piece := stream.read(wanted)) < wanted:
            raise EOFError
        pieces.append(put(piece))
    return StoredArray(name, dtype.str, shape, tuple(pieces))
