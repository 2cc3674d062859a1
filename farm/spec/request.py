"""What is asked of the farm, and what it answers."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

from msgspec import Struct

from farm.spec.build import Checks, Estimator, FrontPoint, Scheduler
from farm.spec.errors import UsageError
from farm.spec.jobs import Call, Cause, State, sha256
from farm.spec.options import VelaOptions
from farm.spec.partition import MAX_MODEL_BYTES
from farm.spec.target import Target
from farm.spec.verdict import VerifyOptions

_LONGEST_NAME = 255  # no file has a longer one, and PostgreSQL bounds what it will index

OptionsT = TypeVar("OptionsT")


class Model(Struct, frozen=True, dict=True):
    name: str
    data: bytes
    error: str | None = None  # why the file could not be read; its requests fail, and no others

    @classmethod
    def read(cls, path: Path) -> "Model":
        name = model_name(path)
        try:
            with path.open("rb") as file:
                data = file.read(MAX_MODEL_BYTES + 1)
        except OSError as error:
            return cls(name, b"", f"Cannot read {_text(path)}: {error.strerror}.")
        if len(data) > MAX_MODEL_BYTES:
            return cls(name, b"", f"{_text(path)} is over the limit of {MAX_MODEL_BYTES >> 20} MiB.")
        return cls(name, data)

    @cached_property
    def sha256(self) -> str:
        return sha256(self.data)


def read_models(paths: Iterable[Path]) -> list[Model]:
    """The models at these paths, each once. A folder means its .tflite files."""
    files = {file.absolute(): file for path in paths for file in model_files(path)}
    return [Model.read(file) for file in files.values()]


def model_name(path: Path) -> str:
    return _text(path.stem if _is_tflite(path) else path.name)[:_LONGEST_NAME]


def model_files(path: Path) -> list[Path]:
    """A folder's .tflite files, or else the path itself."""
    try:
        # macOS leaves a hidden ._NAME beside each file that it copies to a share.
        files = sorted(file for file in path.iterdir() if _is_tflite(file) and not file.name.startswith("._"))
    except OSError:  # a file, or something that reading will explain
        return [path]
    if not files:
        raise UsageError(f"There is no .tflite file in {path}.")
    return files


def _text(name: object) -> str:
    """File names need not be valid Unicode, and JSON must be."""
    return str(name).encode(errors="replace").decode()


def _is_tflite(path: Path) -> bool:
    return path.suffix.lower() == ".tflite"


class ModelArgs(Struct, Generic[OptionsT], frozen=True):
    """What a job that answers a request is given. It has no names in it, so they cannot split keys."""

    model: str  # a blob
    target: Target
    options: OptionsT


class Request(Struct, frozen=True):
    """One model for one target."""

    kind: str  # "build" takes BuildOptions, and "tune" TuneOptions
    model: Model
    target_name: str
    target: Target | None  # only a kind that does not compile may go without
    options: Struct
    blobs: tuple[bytes, ...] = ()  # further inputs, which the options name by their SHA-256

    @property
    def inputs(self) -> dict[str, bytes]:
        """The blobs that its job needs, by SHA-256."""
        if self.model.error:
            return {}
        return {self.model.sha256: self.model.data} | {sha256(data): data for data in self.blobs}

    @property
    def call(self) -> Call:
        args = {"model": self.model.sha256, "target": self.target, "options": self.options}
        return Call(self.kind, args, cost=len(self.model.data))


class Result(Struct, frozen=True, kw_only=True):
    """The answer to a build or tune request. The figures are None unless the status is "ok"."""

    model: str
    target: str
    status: State
    error: str | None = None
    cause: Cause | None = None
    cached: bool
    artifact: str | None = None
    path: str | None = None
    cycles: int | None = None
    cycles_by: Estimator | None = None
    arena_bytes: int | None = None
    fast_scratch_bytes: int | None = None
    sram_bytes: int | None = None
    flash_bytes: int | None = None
    reserve_bytes: int | None = None
    npu_ops: int | None = None
    cpu_ops: int | None = None
    scheduled_by: Scheduler | None = None
    checks: Checks | None = None
    input_overwritten: bool | None = None
    notes: tuple[str, ...] = ()
    front: tuple[FrontPoint, ...] = ()
    block_configs_reused: int | None = None
    block_configs_computed: int | None = None
    batch: int
    job: int


class CheckOptions(Struct, frozen=True, omit_defaults=True):
    vela: VelaOptions = VelaOptions()
    int_io: bool = False


class VerifyInputs(Struct, frozen=True):
    """The options of a verify request, whose model is the source."""

    file: str  # a blob
    samples: tuple[tuple[str, str], ...]  # the name and the blob of each
    options: VerifyOptions


def verify_request(
    file: Model, source: Model, options: VerifyOptions, samples: Sequence[Model] = ()
) -> Request:
    inputs = VerifyInputs(file.sha256, tuple((each.name, each.sha256) for each in samples), options)
    blobs = tuple(each.data for each in (file, *samples))
    return Request("verify", source, options.accelerator or "", None, inputs, blobs)


class VerifyArgs(Struct, frozen=True):
    model: str
    options: VerifyInputs
