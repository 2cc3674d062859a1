"""Decode Vela's streams, emit them again from their kernels and DMAs alone, and count what differs."""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from workers.npu.commands import CACHE, CONSTANTS, Dma, Kernel, Storage, Wait
from workers.npu.decode import decode, read_commands
from workers.npu.emit.blockdep import Backing
from workers.npu.emit.ranges import bounds
from workers.npu.families import family_of
from workers.pipeline.formats.images import read_image


def reemission_counts(build, target):
    counts = Counter()
    for stream in read_image(build.file).streams.values():
        accelerator = stream.payload.accelerator
        family = family_of(accelerator)
        words = family.emit(list(_stripped(stream.commands, build.extents, target, family)))
        stock_operations = operations_of(stream.payload.commands, accelerator)
        for stock, ours in zip(stock_operations, operations_of(words, accelerator), strict=True):
            counts["operations"] += 1
            counts["waits"] += len(stock.waits)
            counts["other waits"] += stock.waits != ours.waits
            counts["other registers"] += stock.writes != ours.writes
            if isinstance(stock.command, Kernel):
                counts["higher BLOCKDEP"] += ours.command.blockdep > stock.command.blockdep
                counts["lower BLOCKDEP"] += ours.command.blockdep < stock.command.blockdep
    return counts


class _Operation(NamedTuple):
    command: Kernel | Dma
    waits: list[tuple[str, int]]
    writes: dict[str, int]  # every command since the operation before, but BLOCKDEP and the waits


def operations_of(words, accelerator):
    commands = {each.offset: each for each in decode(words, accelerator)}
    waits, writes = [], {}
    for offset, name, value in read_commands(words, accelerator):
        if isinstance(commands.get(offset), Wait):
            waits.append((name, value))
            continue
        if name != "BLOCKDEP":
            writes[name] = value
        if offset in commands:
            yield _Operation(commands[offset], waits, writes)
            waits, writes = [], {}


def _stripped(commands, extents, target, family):
    """The kernels and DMAs, with our own BLOCKDEP."""
    previous = None  # the last kernel of the chain before
    for command in commands:
        if isinstance(command, Kernel):
            backings = [_backing(each, previous.ofm, extents, target) for each in command.inputs if previous]
            dependency = family.blockdep(previous, command, backings) if previous else 0
            previous = previous if command.ofm.storage is Storage.CHAINED else command
            yield replace(command, shram=None, blockdep=dependency)
        elif isinstance(command, Dma):
            yield command


def _backing(source, written, extents, target):
    """Vela reuses addresses, so any of its tensors that holds the input may be the one."""
    region, address, length = bounds(source)
    if region == CONSTANTS:
        written_port = target.cache_port if written.region == CACHE else target.arena_port
        return Backing(length, False, beside_output=written_port == target.const_port)
    memory = target.ports[target.cache_port if region == CACHE else target.arena_port].kind
    holders = [each for each in extents if each.memory == memory and each.start <= address < each.end]
    shared = [
        each for each in holders if written.region == region and each.start <= written.bases[0] < each.end
    ]
    if shared:
        return Backing(min(each.end - each.start for each in shared), True)
    return Backing(max((each.end - each.start for each in holders), default=length), False)
