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
    program, sizes = schedule.program, schedule.region_sizes
    linker = Linker(schedule, shares_constants=not lowering.container.isolates_streams)
    emitted = [family_of(program.accelerator).emit(commands) for commands in linker.streams()]
    constants = {region: bytes(region.data) for region in dict.fromkeys(linker.regions)}
    old = lowering.streams.values()
    scratches = {each.scratch: replace(each.scratch, shape=(sizes[ARENA],)) for each in old}
    caches = {each.cache: replace(each.cache, shape=(sizes.get(CACHE, 0),)) for each in old if each.cache}
    streams = {
        operator: Stream(
            _driver_data(stream, commands, sizes.get(CACHE, 0)),
            constants[region],
            scratches[stream.scratch],
            stream.cache and caches[stream.cache],
        )
        for (operator, stream), commands, region in zip(
            lowering.streams.items(), emitted, linker.regions, strict=True
        )
    }
    tensors = list(lowering.model.tensors())
    offsets = {
        tensors[position]: schedule.addresses.get(alias.tensor, 0) + alias.offset
        for position, alias in program.aliases.items()
    }
    return replace(lowering, streams=streams, offsets=offsets | dict.fromkeys(scratches.values(), 0))


def _driver_data(stream: Stream, commands: bytes, cache_bytes: int) -> bytes:
    """A COP2 payload tells the driver how much fast scratch to provide."""
    size = cache_bytes if stream.cache or cache_bytes else stream.payload.fast_scratch_size
    return pack_payload(msgspec.structs.replace(stream.payload, commands=commands, fast_scratch_size=size))
