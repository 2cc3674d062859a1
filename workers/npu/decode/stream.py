"""Walk a stream's words, keep the registers' values, and read each operation from them."""

from collections.abc import Iterator
from functools import cache
from operator import itemgetter

import numpy as np

from workers.npu.accelerators import Accelerator, FamilyName
from workers.npu.commands import Command, Kind, Wait
from workers.npu.decode.dma import read_dma
from workers.npu.decode.kernels import KernelReader
from workers.npu.decode.state import RegisterState
from workers.npu.decode.usage import SELECTORS
from workers.npu.errors import NotModelledError, StreamError
from workers.npu.fields import split_commands
from workers.npu.registers import REGISTERS

_KINDS = {kind.value: kind for kind in Kind}
_ACTING = {*_KINDS, "OP_DMA_START", "OP_DMA_WAIT", "OP_KERNEL_WAIT", "OP_BRANCH", "OP_STOP"}


def decode(commands: bytes, accelerator: Accelerator) -> list[Command]:
    """The operations up to the stop. A register that the stream has not set reads as zero."""
    state = RegisterState(accelerator, dict.fromkeys(REGISTERS[accelerator.family], 0))
    read_selectors = itemgetter(*SELECTORS, *({"PARALLEL_MODE"} & state.values.keys()))
    readers: dict[tuple[str, int, tuple[int, ...]], KernelReader] = {}
    decoded: list[Command] = []
    offsets, codes, values = split_commands(np.frombuffer(commands, "<u4"))
    names = [*map(_names(accelerator.family).get, codes, [""] * len(codes))]
    start = 0
    for at in [at for at, name in enumerate(names) if name in _ACTING or not name]:
        name, offset = names[at], offsets[at]
        state.values.update(zip(names[start : at + 1], values[start : at + 1], strict=True))
        if state.is_u85:
            state.offsets.update(zip(names[start:at], offsets[start:at], strict=True))
        start = at + 1
        if name in _KINDS:
            key = name, values[at], read_selectors(state.values)
            if key not in readers:
                readers[key] = KernelReader(state, _KINDS[name])
            decoded.append(readers[key].read(offset))
        elif name == "OP_DMA_START":
            decoded.append(read_dma(state, offset))
        elif name == "OP_STOP":
            return decoded
        elif name == "OP_BRANCH":
            raise NotModelledError("branches in the command stream")
        elif name:
            decoded.append(Wait(offset, name == "OP_DMA_WAIT", state.get(name)))
        else:
            raise _unknown(offset, codes[at])
    raise StreamError("the command stream ends without a stop")


def read_commands(commands: bytes, accelerator: Accelerator) -> Iterator[tuple[int, str, int]]:
    """The word offset, name and value of each command."""
    names = _names(accelerator.family)
    for offset, code, value in zip(*split_commands(np.frombuffer(commands, "<u4")), strict=True):
        if code not in names:
            raise _unknown(offset, code)
        yield offset, names[code], value


@cache
def _names(family: FamilyName) -> dict[int, str]:
    return {register.code: name for name, register in REGISTERS[family].items()}


def _unknown(offset: int, code: int) -> StreamError:
    return StreamError(f"word {offset} holds the unknown command {code:#06x}")
