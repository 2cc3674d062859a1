"""The driver payload that wraps a command stream, in both of Arm's formats."""

import struct
from typing import Literal

from msgspec import Struct

from workers.npu.accelerators import Accelerator, accelerator_of
from workers.npu.errors import StreamError

MAX_STREAM_BYTES = 16 << 20  # the hardware's limit
_ALIGNMENT = 16

# COP1 is a list of actions. Each starts with an id, a high byte and a parameter.
_ACTION = struct.Struct("<BBH")
_CONFIG = struct.Struct("<II")
_CONFIG_ACTION, _COMMANDS_ACTION, _NO_ACTION = 1, 2, 5
_OPTIMIZER_VERSION = 0x10

# COP2 is a header, then one entry: its type and length, its metadata and the commands.
_HEADER = struct.Struct("<4sHHQ")
_ENTRY = struct.Struct("<III")
_METADATA = struct.Struct("<4sHHIIIIQ")
_METADATA_FIELDS_SIZE = 20
_COMMANDS_ENTRY = 1
_NETWORK_ADDRESSING, _LOCAL_ADDRESSING = 1, 2


class Payload(Struct, frozen=True):
    format: Literal["COP1", "COP2"]
    config_word: int
    id_word: int  # the version of the architecture
    commands: bytes  # little-endian 32-bit words
    # Only COP2 carries these.
    separate_io: bool = False
    fast_scratch_size: int = 0

    @property
    def accelerator(self) -> Accelerator:
        return accelerator_of(self.config_word)


def unpack_payload(data: bytes) -> Payload:
    readers = {b"COP1": _unpack_cop1, b"COP2": _unpack_cop2}
    reader = readers.get(data[:4])
    if reader is None:
        raise StreamError("the driver payload starts with neither COP1 nor COP2")
    try:
        return reader(data)
    except struct.error as error:
        raise StreamError("the driver payload is cut short") from error


def pack_payload(payload: Payload) -> bytes:
    """The inverse of `unpack_payload`. The commands start at a multiple of 16 bytes."""
    if len(payload.commands) > MAX_STREAM_BYTES:
        raise StreamError("the command stream is longer than the hardware's limit of 16 MiB")
    header = _cop1_header(payload) if payload.format == "COP1" else _cop2_header(payload)
    return header + payload.commands


def _unpack_cop1(data: bytes) -> Payload:
    position, config = 4, None
    while True:
        action, high, low = _ACTION.unpack_from(data, position)
        position += _ACTION.size
        if action == _CONFIG_ACTION:
            config = _CONFIG.unpack_from(data, position)
            position += _CONFIG.size
        elif action == _COMMANDS_ACTION and config:
            return Payload("COP1", config[0], config[1], _commands(data, position, 4 * (high << 16 | low)))
        elif action != _NO_ACTION:
            raise StreamError(f"the driver payload has an unexpected action, {action}")


def _unpack_cop2(data: bytes) -> Payload:
    entry, entry_size, metadata_size = _ENTRY.unpack_from(data, _HEADER.size)
    metadata_start = _HEADER.size + _ENTRY.size
    tag, _, _, _, config_word, id_word, addressing, fast_size = _METADATA.unpack_from(data, metadata_start)
    if entry != _COMMANDS_ENTRY or tag != b"VEUM":
        raise StreamError("the driver payload does not start with a command stream")
    commands = _commands(data, metadata_start + metadata_size, entry_size - 4 - metadata_size)
    return Payload("COP2", config_word, id_word, commands, addressing == _LOCAL_ADDRESSING, fast_size)


def _commands(data: bytes, start: int, size: int) -> bytes:
    if size < 0 or size % 4 or start + size > len(data):
        raise StreamError("the driver payload does not hold the commands that it announces")
    return data[start : start + size]


def _cop1_header(payload: Payload) -> bytes:
    header = b"COP1" + _ACTION.pack(_CONFIG_ACTION, 0, _OPTIMIZER_VERSION)
    header += _CONFIG.pack(payload.config_word, payload.id_word)
    while (len(header) + _ACTION.size) % _ALIGNMENT:
        header += _ACTION.pack(_NO_ACTION, 0, 0)
    return header + _ACTION.pack(_COMMANDS_ACTION, *divmod(len(payload.commands) // 4, 1 << 16))


def _cop2_header(payload: Payload) -> bytes:
    addressing = _LOCAL_ADDRESSING if payload.separate_io else _NETWORK_ADDRESSING
    fields = (payload.config_word, payload.id_word, addressing, payload.fast_scratch_size)
    metadata = _METADATA.pack(b"VEUM", 1, 0, _METADATA_FIELDS_SIZE, *fields)
    metadata += b"\xff" * (-(_HEADER.size + _ENTRY.size + len(metadata)) % _ALIGNMENT)
    body_size = len(metadata) + len(payload.commands)
    entry = _ENTRY.pack(_COMMANDS_ENTRY, 4 + body_size, len(metadata))
    return _HEADER.pack(b"COP2", 1, 0, _ENTRY.size + body_size) + entry + metadata
