"""An accelerator together with the memories on its two ports."""

from typing import NamedTuple

from workers.npu.accelerators import Accelerator
from workers.npu.commands import ARENA, CACHE, CONSTANTS


class Bus(NamedTuple):
    bandwidth: float  # bytes a cycle
    burst: int
    read_latency: int
    write_latency: int
    beat: int  # the bytes that cross at once
    reads_in_flight: float  # requests
    writes_in_flight: float


class System(NamedTuple):
    accelerator: Accelerator
    ports: tuple[Bus, Bus]
    region_ports: tuple[int, int, int]

    def port_of(self, region: int) -> int:
        """Regions past the cache hold inputs and outputs, which lie beside the arena."""
        return self.region_ports[region if region <= CACHE else ARENA]

    def bus_of(self, region: int) -> Bus:
        return self.ports[self.port_of(region)]

    @property
    def fast_region(self) -> int:
        """Where rolling buffers and copies of weights go."""
        return ARENA if self.region_ports[ARENA] == self.region_ports[CACHE] else CACHE

    @property
    def buffers_weights(self) -> bool:
        """Whether there is a quicker place for weights than where they lie."""
        return self.port_of(CONSTANTS) != self.port_of(self.fast_region)
