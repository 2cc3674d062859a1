"""Small edits that clear a command stream of hazards: lower BLOCKDEPs, stricter waits, NHWC for REDUCE_SUM.

All other words stay as they are, so a stream with none of these hazards keeps its bytes.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from workers.npu.accelerators import Accelerator
from workers.npu.commands import Command, Kernel, Kind, ShramSplit, Storage, Wait, chains
from workers.npu.decode import decode, read_commands
from workers.npu.emit.u55 import kernel_values
from workers.npu.hazards.blockdep import safe_blockdep
from workers.npu.hazards.operation import dma_operation, kernel_operation
from workers.npu.hazards.queues import Queues
from workers.npu.registers import REGISTERS
from workers.npu.relayout import with_nhwc_sums

_KERNEL_OPERATIONS = {kind.value for kind in Kind}
_ANY_SPLIT = ShramSplit(0, 0, 0)


@dataclass
class _Edits:
    """The changes to a stream, by the word offset of the operation that they concern."""

    registers: dict[int, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))
    added_waits: dict[int, list[Wait]] = field(default_factory=lambda: defaultdict(list))
    stricter_waits: dict[int, int] = field(default_factory=dict)


def mended(commands: bytes, accelerator: Accelerator) -> tuple[bytes, list[str]]:
    """A network's only stream after the edits, and a sentence for each kind of edit."""
    (stream,), notes = mended_together([commands], accelerator)
    return stream, notes


def mended_together(streams: Sequence[bytes], accelerator: Accelerator) -> tuple[list[bytes], list[str]]:
    """`mended` for the streams of one graph, in running order: a tensor may pass from one to another."""
    decoded = [decode(stream, accelerator) for stream in streams]
    results, relaid, lowered, waits = [], 0, 0, 0
    for stream, before, commands in zip(streams, decoded, with_nhwc_sums(decoded, accelerator), strict=True):
        edits = _Edits()
        relaid += _change_layouts(before, commands, accelerator, edits)
        lowered += _lower_blockdeps(commands, accelerator, edits)
        waits += _add_waits(commands, accelerator, edits)
        changed = edits.registers or edits.added_waits or edits.stricter_waits
        results.append(
            np.fromiter(_words(stream, accelerator, edits), "<u4").tobytes() if changed else stream
        )
    notes = (
        (relaid, "Changed the layout of {} to NHWC, which REDUCE_SUM needs on this accelerator.", "kernel"),
        (lowered, "Lowered the BLOCKDEP of {}, which could have read values not yet written.", "kernel"),
        (waits, "Added or tightened {}, to keep DMAs and kernels in order.", "wait"),
    )
    return results, [
        text.format(f"{count:,} {noun}{'s' * (count > 1)}") for count, text, noun in notes if count
    ]


def _change_layouts(
    before: list[Command], after: list[Command], accelerator: Accelerator, edits: _Edits
) -> int:
    changed = [(old, new) for old, new in zip(before, after, strict=True) if old is not new]
    for old, new in changed:
        assert isinstance(old, Kernel) and isinstance(new, Kernel)
        was, values = (kernel_values(each, _ANY_SPLIT, accelerator) for each in (old, new))
        edits.registers[new.offset] |= {name: value for name, value in values.items() if value != was[name]}
    return len(changed)


def _lower_blockdeps(commands: list[Command], accelerator: Accelerator, edits: _Edits) -> int:
    """The kernels of a chain share one BLOCKDEP."""
    count = 0
    for (*_, previous), chain in pairwise(chains(commands)):
        if any(safe_blockdep(previous, each, accelerator) < each.blockdep for each in chain):
            count += len(chain)
            safe = min(safe_blockdep(previous, each, accelerator) for each in chain)
            for each in chain:
                edits.registers[each.offset]["BLOCKDEP"] = safe
    return count


def _add_waits(commands: list[Command], accelerator: Accelerator, edits: _Edits) -> int:
    queues, in_chain = Queues(accelerator), False

    def with_precedent(wait: Wait) -> Wait:
        most = accelerator.max_outstanding_dmas - 1
        return replace(wait, outstanding=most) if wait.for_dma and wait.outstanding > most else wait

    for command in commands:
        if isinstance(command, Wait):
            wait = with_precedent(command)
            if wait != command:
                edits.stricter_waits[command.offset] = wait.outstanding
            queues.wait(wait)
            continue
        is_dma = not isinstance(command, Kernel)
        operation = (
            kernel_operation(command, 0, accelerator)
            if isinstance(command, Kernel)
            else dma_operation(command, 0)
        )
        for wait in map(with_precedent, queues.waits_needed(operation, is_dma)):
            edits.added_waits[command.offset].append(wait)
            queues.wait(wait)
        if isinstance(command, Kernel):
            queues.start_kernel(operation, in_chain)
            in_chain = command.ofm.storage is Storage.CHAINED
        else:
            queues.start_dma(operation)
    return len(edits.stricter_waits) + sum(map(len, edits.added_waits.values()))


def _words(stream: bytes, accelerator: Accelerator, edits: _Edits) -> Iterator[int]:
    """A register keeps its value, so one that is changed for a kernel is restored for the next."""
    table = REGISTERS[accelerator.family]
    original: dict[str, int] = {}
    overridden: dict[str, int] = {}  # what the hardware holds in place of the original
    for offset, name, value in read_commands(stream, accelerator):
        original[name] = value
        overridden.pop(name, None)
        if name in _KERNEL_OPERATIONS:
            overrides = edits.registers.get(offset, {})
            for register in overridden | overrides:
                unedited = original.get(register, 0)
                if (wanted := overrides.get(register, unedited)) != overridden.get(register, unedited):
                    yield from table[register].words(wanted)
            overridden = dict(overrides)
        for wait in edits.added_waits.get(offset, ()):
            yield from table["OP_DMA_WAIT" if wait.for_dma else "OP_KERNEL_WAIT"].words(wait.outstanding)
        yield from table[name].words(edits.stricter_waits.get(offset, value))
