"""The kinds of model file, told by their first bytes: a name says nothing once a file is in the store."""

from typing import Literal

FileKind = Literal["tflite", "tosa", "pte", "raw"]

SUFFIXES: dict[FileKind, str] = {"tflite": ".tflite", "tosa": ".tosa", "pte": ".pte", "raw": ".npz"}

HEAD_BYTES = 8

_IDENTIFIERS: dict[bytes, FileKind] = {b"TFL3": "tflite", b"TOSA": "tosa", b"ET12": "pte"}


def kind_of(file: bytes) -> FileKind | None:
    """Its first `HEAD_BYTES` are enough."""
    return "raw" if file.startswith(b"PK\x03\x04") else _IDENTIFIERS.get(file[4:8])


def seems_compiled(file: bytes) -> bool:
    """Whether a file seems to hold command streams. Only a worker reads it to be sure."""
    marks: dict[FileKind | None, bytes] = {"tflite": b"ethos-u", "raw": b"cmd_data.npy", "pte": b"ET12"}
    kind = kind_of(file)
    return kind in marks and marks[kind] in file


def kind_of_build(source: FileKind | None) -> FileKind:
    """What a build or a tune of such a file gives."""
    return "raw" if source == "tosa" else source or "tflite"
