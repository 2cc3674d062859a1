"""A target as the hardware model sees it."""

from farm.spec.target import Memory, Target
from workers.npu.accelerators import ACCELERATORS
from workers.npu.cost.channels import U85_UTILISATION
from workers.npu.cost.system import Bus, System

# What Arm's reference SRAM allows a U55. Vela ignores `max_reads` there, so vendors' files leave it at 1.
_LEAST_IN_FLIGHT = 8


def system_of(target: Target) -> System:
    first, second = (_bus(memory, target) for memory in target.ports)
    regions = target.const_port, target.arena_port, target.cache_port
    return System(ACCELERATORS[target.accelerator], (first, second), regions)


def _bus(memory: Memory, target: Target) -> Bus:
    family = target.family
    beat, ports = target.bus_bytes, memory.ports_used if family == "u85" else 1
    bandwidth = beat * memory.clock_scale * ports

    def in_flight(stated: int, latency: int) -> float:
        if family == "u85":
            return U85_UTILISATION * max(stated, 1) * ports
        # The stated bandwidth is what whole bursts reach, so at least that many are in flight.
        return max(stated, _LEAST_IN_FLIGHT, latency * bandwidth / memory.burst_length)

    return Bus(
        bandwidth,
        memory.burst_length,
        memory.read_latency,
        memory.write_latency,
        beat,
        in_flight(memory.max_reads, memory.read_latency),
        in_flight(memory.max_writes, memory.write_latency),
    )
