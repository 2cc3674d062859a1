"""A target as the hardware model sees it."""

from farm.spec.target import Memory, Target
from workers.npu.accelerators import ACCELERATORS
from workers.npu.cost.system import Bus, System

_BUS_BYTES = {"u55": 8, "u65": 16}


def can_reschedule(target: Target) -> bool:
    return target.family in _BUS_BYTES


def system_of(target: Target) -> System:
    def bus(memory: Memory) -> Bus:
        bandwidth = _BUS_BYTES[target.family] * memory.clock_scale
        return Bus(bandwidth, memory.burst_length, memory.read_latency, memory.write_latency)

    regions = target.const_port, target.arena_port, target.cache_port
    return System(ACCELERATORS[target.accelerator], (bus(target.ports[0]), bus(target.ports[1])), regions)
