"""A Schedule to a compiled file."""

from workers.npu.families import family_of
from workers.pipeline.cascade.schedule import Schedule
from workers.pipeline.codegen.link import Linker
from workers.pipeline.codegen.package import package


def generate(lowering: bytes, schedule: Schedule) -> bytes:
    program, linker = schedule.program, Linker(schedule)
    streams = [family_of(program.accelerator).emit(commands) for commands in linker.streams()]
    constants = bytes(linker.constants.data)
    return package(lowering, program, streams, constants, schedule.addresses, schedule.region_sizes)
