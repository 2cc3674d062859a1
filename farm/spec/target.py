"""A target as resolved numbers. It has no name, so equal hardware shares its results."""

from typing import Literal

from msgspec import Struct

Port = Literal[0, 1]
MemoryKind = Literal["Sram", "Dram", "OnChipFlash", "OffChipFlash"]


class Memory(Struct, frozen=True):
    """What sits behind one AXI port. The fields mean what they do in a Vela system config."""

    kind: MemoryKind
    clock_scale: float
    burst_length: int
    read_latency: int
    write_latency: int
    max_reads: int
    max_writes: int
    ports_used: int = 1


class Target(Struct, frozen=True):
    accelerator: str  # one of Vela's names, such as "ethos-u55-128"
    core_clock: float
    ports: tuple[Memory, Memory]
    const_port: Port
    arena_port: Port
    cache_port: Port
    cache_size: int | None = None  # Vela's arena_cache_size; None is unlimited

    @property
    def family(self) -> str:
        """One of "u55", "u65" and "u85"."""
        return self.accelerator.split("-")[1]

    @property
    def address_space(self) -> int:
        return 1 << (32 if self.family == "u55" else 40)

    @property
    def bus_bytes(self) -> int:
        """The width of one AXI port."""
        return 8 if self.family == "u55" else 16

    @property
    def has_dedicated_cache(self) -> bool:
        return self.arena_port != self.cache_port

    def is_sram(self, port: Port) -> bool:
        return self.ports[port].kind == "Sram"


class OwnTarget(Struct, frozen=True):
    """What a compiled file says of its hardware. It holds no timings of memories."""

    accelerator: str
    memory_mode: str  # the usual one of Arm's that suits its streams
    sections: tuple[str, str] | None = None  # the system and the memory mode in Arm's file, if it names them
