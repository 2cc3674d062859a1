"""How a job is called, how it ends, and what it leaves in the store."""

import hashlib
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from farm.spec.build import Build
from farm.spec.device import DeviceRun
from farm.spec.scores import Evaluation
from farm.spec.target import Target
from farm.spec.verdict import Finding

T = TypeVar("T")

Cause = Literal[
    "model", "no_fit", "usage", "crash", "timeout", "memory", "lost", "damaged", "device", "cancelled", "bug"
]
# These follow from the job's input. The rest are accidents, and are not remembered as its answer.
REPEATABLE_CAUSES = ("model", "no_fit", "usage", "crash")
ANY_WORKER = ""  # the queue of a job that needs no device


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest(*values: object) -> str:
    """A key for any values that encode as JSON."""
    return sha256(msgspec.json.encode(values, order="sorted"))


def target_id(target: Target) -> str:
    """It also names the queue of that target's devices."""
    return digest(target)


class Call(Struct, frozen=True):
    """A job to be run. Equal calls are one job, whoever makes them."""

    kind: str
    args: Any
    cost: float = 0.0  # how long it takes beside its siblings, in any unit: the longest start first
    queue: str = ANY_WORKER

    def key(self, toolchain: str) -> str:
        return digest(toolchain, self.kind, self.args)


class Failure(Struct, frozen=True):
    cause: Cause
    message: str


class Outcome(Struct, frozen=True):
    """How a job ended."""

    result: bytes = b"null"  # JSON
    failure: Failure | None = None

    def value(self, result_type: type[T]) -> T:
        """The job's result. If it has none, its failure is raised."""
        if self.failure:
            raise JobFailedError(self.failure)
        return msgspec.json.decode(self.result, type=result_type)


class JobFailedError(Exception):
    """A job that lets this pass fails in the same way as the job that it depends on."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class BlockRecord(Struct, frozen=True):
    """The block configs found for one layer signature on one kind of hardware."""

    signature: bytes  # JSON
    record: bytes  # JSON


class KeptBuild(Struct, frozen=True):
    model: str
    target: Target
    build: Build


class Products(Struct):
    """What a job has made, stored in the transaction that finishes or suspends it."""

    blobs: list[bytes] = []
    block_records: list[BlockRecord] = []
    kept: KeptBuild | None = None
    findings: list[Finding] = []
    runs: list[DeviceRun] = []
    evaluations: list[Evaluation] = []
    is_sample: bool = False  # the answer may differ next time, so the same call makes a new job
    memo: dict[str, bytes] = {}  # JSON values that the job finds again when it is resumed


class TuneSummary(Struct, frozen=True):
    """The result of a tune job, beside the build that it keeps."""

    block_configs_reused: int = 0
    block_configs_computed: int = 0
