"""A Schedule to an Image: new streams and a new allocation, around the host's steps of the lowering."""

from dataclasses import replace

import msgspec

from workers.npu.commands import ARENA, CACHE
from workers.npu.families import family_of
from workers.npu.payload import pack_payload
from workers.pipeline.cascade.schedule import Schedule
from workers.pipeline.codegen.link import Linker
from workers.pipeline.image import Image, Stream


def generate(lowering: Image, schedule: Schedule) -> Image:
    program, linker, sizes = schedule.program, Linker(schedule), schedule.region_sizes
    emitted = [family_of(program.accelerator).emit(commands) for commands in linker.streams()]
    constants = bytes(linker.constants.data)
    old = lowering.streams.values()
    scratches = {each.scratch: replace(each.scratch, shape=(sizes[ARENA],)) for each in old}
    caches = {each.cache: replace(each.cache, shape=(sizes.get(CACHE, 0),)) for each in old if each.cache}
    streams = {
        operator: Stream(
            pack_payload(msgspec.structs.replace(stream.payload, commands=commands)),
            constants,
            scratches[stream.scratch],
            stream.cache and caches[stream.cache],
        )
        for (operator, stream), commands in zip(lowering.streams.items(), emitted, strict=True)
    }
    tensors = list(lowering.model.tensors())
    offsets = {
        tensors[position]: schedule.addresses.get(alias.tensor, 0) + alias.offset
        for position, alias in program.aliases.items()
    }
    return replace(lowering, streams=streams, offsets=offsets | dict.fromkeys(scratches.values(), 0))
