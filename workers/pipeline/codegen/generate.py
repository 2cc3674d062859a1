"""A Schedule to a compiled file."""

from workers.npu.emit.stream import emit
from workers.pipeline.cascade.schedule import Schedule
from workers.pipeline.codegen.link import Linker
from workers.pipeline.codegen.package import package


def generate(lowering: bytes, schedule: Schedule) -> bytes:
    program, linker = schedule.program, Linker(schedule)
    streams = [emit(commands, program.accelerator) for commands in linker.streams()]
    constants = bytes(linker.constants.data)
    return package(lowering, program, streams, constants, schedule.addresses, schedule.region_sizes)
