"""What the job that answers a request is given."""

from functools import cached_property
from typing import Generic, TypeVar

from msgspec import Struct

from farm.spec.jobs import sha256
from farm.spec.options import VelaOptions
from farm.spec.target import Target
from farm.spec.verdict import VerifyOptions

OptionsT = TypeVar("OptionsT")


class Model(Struct, frozen=True, dict=True):
    name: str
    data: bytes
    error: str | None = None  # why the file could not be read; its requests fail, and no others
    path: str | None = None  # where it was read, which no build may be written to

    @cached_property
    def sha256(self) -> str:
        return sha256(self.data)


class ModelArgs(Struct, Generic[OptionsT], frozen=True):
    """What a job that answers a request is given. It has no names in it, so they cannot split keys."""

    model: str  # a blob
    target: Target
    options: OptionsT


class CheckOptions(Struct, frozen=True, omit_defaults=True):
    vela: VelaOptions = VelaOptions()
    int_io: bool = False


class VerifyInputs(Struct, frozen=True, omit_defaults=True):
    """The options of a verify request, whose model is the source."""

    file: str  # a blob
    samples: tuple[tuple[str, str], ...]  # the name and the blob of each
    options: VerifyOptions
    more_graphs: tuple[str, ...] = ()  # blobs; a .pte has a TOSA graph for each delegate


class VerifyArgs(Struct, frozen=True):
    model: str
    options: VerifyInputs
