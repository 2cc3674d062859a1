"""The messages between a slot and its child process."""

from typing import IO, Any

import msgspec
from msgspec import Struct

from farm.spec.jobs import Call, Outcome, Products
from farm.spec.target import Target
from workers.devices.command import RunnerCommand

_LENGTH_BYTES = 8


class Start(Struct):
    function: str  # as "module:name"
    args: bytes
    memo: dict[str, bytes]
    runner: RunnerCommand | None


class ReadBlob(Struct, tag=True):
    blob: str


class FindRecords(Struct, tag=True):
    signatures: list[bytes]


class FindDeviceFailure(Struct, tag=True):
    file: str
    target: Target


class Gather(Struct, tag=True):
    calls: list[Call]
    products: Products


class Done(Struct, tag=True):
    outcome: Outcome
    products: Products


FromChild = ReadBlob | FindRecords | FindDeviceFailure | Gather | Done


class Channel:
    """MessagePack over two pipes. It raises EOFError once the other side has gone."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming = incoming
        self._outgoing = outgoing

    def send(self, message: object) -> None:
        data = msgspec.msgpack.encode(message)
        try:
            self._outgoing.writelines((len(data).to_bytes(_LENGTH_BYTES), data))
            self._outgoing.flush()
        except OSError:
            raise EOFError from None

    def receive(self, message_type: Any) -> Any:
        return msgspec.msgpack.decode(
            self._read(int.from_bytes(self._read(_LENGTH_BYTES))), type=message_type
        )

    def ask(self, question: FromChild, answer_type: Any) -> Any:
        self.send(question)
        return self.receive(answer_type)

    def _read(self, size: int) -> bytes:
        data = self._incoming.read(size)
        if len(data) < size:
            raise EOFError
        return data
