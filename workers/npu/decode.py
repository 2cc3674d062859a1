"""Command words to kernels, DMAs and waits."""

from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from workers.npu.accelerators import Accelerator
from workers.npu.commands import Command, Kind, Wait
from workers.npu.decoding.dma import read_dma
from workers.npu.decoding.kernels import KernelReader
from workers.npu.decoding.state import State
from workers.npu.decoding.usage import SELECTORS
from workers.npu.errors import NotModelledError, StreamError
from workers.npu.fields import CODE_BITS, CODE_MASK, DATA_BITS, LONG
from workers.npu.registers import REGISTERS

_KINDS = {kind.value: kind for kind in Kind}
_OPERATIONS = {*_KINDS, "OP_DMA_START", "OP_DMA_WAIT", "OP_KERNEL_WAIT", "OP_BRANCH", "OP_STOP"}


def decode(commands: bytes, accelerator: Accelerator) -> list[Command]:
    """The operations up to the stop. A register that the stream has not set reads as zero."""
    values = dict.fromkeys(REGISTERS[accelerator.family], 0)
    state = State(accelerator, values)
    read_selectors = itemgetter(*SELECTORS, *({"PARALLEL_MODE"} & values.keys()))
    readers: dict[tuple[str, int, tuple[int, ...]], KernelReader] = {}
    decoded: list[Command] = []
    for offset, name, value in read_commands(commands, accelerator):
        values[name] = value
        if name not in _OPERATIONS:
            continue
        if name in _KINDS:
            key = name, value, read_selectors(values)
            if key not in readers:
                readers[key] = KernelReader(state, _KINDS[name], value)
            decoded.append(readers[key].read(offset))
        elif name == "OP_DMA_START":
            decoded.append(read_dma(state, offset))
        elif name == "OP_STOP":
            return decoded
        elif name == "OP_BRANCH":
            raise NotModelledError("branches in the command stream")
        else:
            decoded.append(Wait(offset, name == "OP_DMA_WAIT", state.get(name)))
    raise StreamError("the command stream ends without a stop")


def read_commands(commands: bytes, accelerator: Accelerator) -> Iterator[tuple[int, str, int]]:
    """The word offset, name and value of each command."""
    names = {register.code: name for name, register in REGISTERS[accelerator.family].items()}
    words = enumerate(np.frombuffer(commands, "<u4").tolist())
    for offset, word in words:
        name = names.get(word & CODE_MASK)
        if name is None:
            raise StreamError(f"word {offset} holds the unknown command {word & CODE_MASK:#06x}")
        if not word & LONG:
            yield offset, name, word >> CODE_BITS
        elif data := next(words, None):
            yield offset, name, word >> CODE_BITS << DATA_BITS | data[1]
