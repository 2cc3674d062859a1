"""What a running job can do."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from farm.spec.build import Build
from farm.spec.jobs import BlockRecord, Call, KeptBuild, Outcome, Products, sha256
from farm.spec.target import Target
from farm.spec.verdict import Finding
from workers.devices.command import RunnerCommand
from workers.protocol import Channel, FindDeviceFailure, FindRecords, Gather, ReadBlob

T = TypeVar("T")


class Suspended(BaseException):
    """Unwinds a job whose sub-jobs have yet to finish. `except Exception` does not catch it."""


class Job:
    def __init__(self, slot: Channel, memo: dict[str, bytes], runner: RunnerCommand | None) -> None:
        self._slot = slot
        self.runner = runner  # of the device that this job holds
        self._memo = memo
        self.products = Products()
        self.is_sample = False

    def blob(self, blob: str) -> bytes:
        """A model, or bytes that a job which has finished or suspended put in the store."""
        data: bytes = self._slot.ask(ReadBlob(blob), bytes)
        return data

    def put(self, data: bytes) -> str:
        """Store bytes for other jobs, and return the name to pass them by."""
        self.products.blobs.append(data)
        return sha256(data)

    def keep(self, build: Build, model: str, target: Target) -> None:
        """Make a build this job's artifact. Only the job that answers a request should."""
        self.products.kept = KeptBuild(model, target, build)

    def report(self, *findings: Finding) -> None:
        """Have the store remember what checks said of a file, so that one which failed is withheld."""
        self.products.findings += findings

    def device_failure(self, file: bytes, target: Target) -> str | None:
        """Why a file is withheld for a target, if a device has found it wrong."""
        return next(iter(self._slot.ask(FindDeviceFailure(sha256(file), target), list[str])), None)

    def do_not_remember(self) -> None:
        """Have the same call make a new job, because its answer may differ."""
        self.is_sample = True

    def block_records(self, signatures: Sequence[object], record_type: type[T]) -> list[T | None]:
        """The stored record for each signature, which is any value that names a layer and the hardware."""
        found = self._slot.ask(FindRecords([_canonical(each) for each in signatures]), list[bytes | None])
        decoder = msgspec.json.Decoder(record_type)
        return [None if record is None else decoder.decode(record) for record in found]

    def put_block_record(self, signature: object, record: object) -> None:
        self.products.block_records.append(BlockRecord(_canonical(signature), msgspec.json.encode(record)))

    def gather(self, calls: Sequence[Call]) -> list[Outcome]:
        """The outcomes of sub-jobs, failures included.

        If any has yet to finish, this job ends here, and is run again from its start once they all have. So
        keep what comes before cheap, and make the same calls each time: see `once`.
        """
        plain = [replace(call, args=msgspec.to_builtins(call.args, str_keys=True)) for call in calls]
        outcomes: list[Outcome] | None = self._slot.ask(Gather(plain, self.products), list[Outcome] | None)
        if outcomes is None:
            raise Suspended
        self.products = Products()
        return outcomes

    def call(self, kind: str, args: object, result_type: type[T]) -> T:
        """The result of one sub-job. If it failed, so does this job."""
        return self.gather([Call(kind, args)])[0].value(result_type)

    def once(self, name: str, value_type: type[T], compute: Callable[[], T]) -> T:
        """A value that stays the same when the job is resumed, such as which records the store lacked."""
        if name not in self._memo:
            encoded = msgspec.json.encode(compute())
            self._memo[name] = self.products.memo[name] = encoded
        return msgspec.json.decode(self._memo[name], type=value_type)


def _canonical(signature: object) -> bytes:
    return msgspec.json.encode(signature, order="sorted")
