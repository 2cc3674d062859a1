"""Decode Vela's streams, emit them again from their kernels and DMAs alone, and count what differs."""

from collections import Counter

from msgspec.structs import replace

from workers.npu.commands import Dma, Kernel, Wait
from workers.npu.decode import decode
from workers.npu.emit.blockdep import Backing, blockdep
from workers.npu.emit.ranges import bounds
from workers.npu.emit.stream import emit
from workers.pipeline.execute.program import load_program

SHRAM_REGISTERS = ("IFM_IB_END", "IFM2_IB_START", "AB_START")


def reemission_counts(build, target):
    counts = Counter()
    for stream in load_program(build.file).streams.values():
        accelerator = stream.payload.accelerator
        work = list(_stripped(stream.commands, build.extents, target, accelerator))
        again = decode(emit(work, accelerator), accelerator)
        for (waits, stock), (our_waits, ours) in zip(
            _with_waits(stream.commands), _with_waits(again), strict=True
        ):
            counts["operations"] += 1
            counts["waits"] += len(waits)
            counts["other waits"] += waits != our_waits
            if isinstance(stock, Dma):
                counts["other registers"] += replace(stock, offset=0) != replace(ours, offset=0)
                continue
            differing = {name for name, value in stock.registers.items() if ours.registers[name] != value}
            counts["other SHRAM"] += bool(differing & {*SHRAM_REGISTERS})
            counts["other registers"] += bool(differing - {*SHRAM_REGISTERS, "BLOCKDEP"})
            counts["higher BLOCKDEP"] += ours.blockdep > stock.blockdep
            counts["lower BLOCKDEP"] += ours.blockdep < stock.blockdep
    return counts


def _stripped(commands, extents, target, accelerator):
    """Without waits or SHRAM registers, and with our own BLOCKDEP."""
    previous = None
    for command in commands:
        if isinstance(command, Kernel):
            backings = [_backing(each, previous.ofm, extents, target) for each in command.inputs if previous]
            values = [0 if name in SHRAM_REGISTERS else value for name, value in command.registers.items()]
            dependency = blockdep(previous, command, backings, accelerator) if previous else 0
            previous = command
            yield replace(command, register_values=tuple(values), blockdep=dependency)
        elif isinstance(command, Dma):
            yield command


def _backing(source, written, extents, target):
    """Vela reuses addresses, so any of its tensors that holds the input may be the one."""
    region, address, length = bounds(source)
    memory = target.ports[target.cache_port if region == 2 else target.arena_port].kind
    holders = [
        each for each in extents if region and each.memory == memory and each.start <= address < each.end
    ]
    shared = [
        each for each in holders if written.region == region and each.start <= written.bases[0] < each.end
    ]
    if shared:
        return Backing(min(each.end - each.start for each in shared), True)
    return Backing(max((each.end - each.start for each in holders), default=length), False)


def _with_waits(commands):
    waits = []
    for command in commands:
        if isinstance(command, Wait):
            waits.append((command.for_dma, command.outstanding))
        else:
            yield waits, command
            waits = []
