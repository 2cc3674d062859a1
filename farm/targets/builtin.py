"""The built-in targets: Vela's accelerators with Arm's reference systems, and boards."""

from msgspec.structs import replace

from farm.spec.target import Memory, MemoryKind, Target
from farm.targets.named import NamedTarget
from farm.targets.sizes import KIB, MIB

ACCELERATORS = (
    *(f"ethos-u55-{macs}" for macs in (32, 64, 128, 256)),
    *(f"ethos-u65-{macs}" for macs in (256, 512)),
    *(f"ethos-u85-{macs}" for macs in (128, 256, 512, 1024, 2048)),
)

System = tuple[float, tuple[Memory, Memory]]  # the core clock, and what is behind each port

# Memory(kind, clock scale, burst bytes, read and write latency, outstanding reads and writes, ports used)
_U55_HIGH_END: System = (
    500e6,
    (Memory("Sram", 1.0, 32, 32, 32, 4, 4), Memory("OffChipFlash", 0.125, 128, 64, 0, 2, 0)),
)
_U65_MID_END: System = (
    500e6,
    (Memory("Sram", 1.0, 32, 32, 32, 8, 8), Memory("Dram", 0.46875, 128, 500, 250, 12, 6)),
)
_U65_HIGH_END: System = (
    1e9,
    (Memory("Sram", 1.0, 32, 32, 32, 16, 16), Memory("Dram", 0.234375, 128, 500, 250, 24, 12)),
)
_U85_DRAM_MID: System = (
    1e9,
    (Memory("Sram", 1.0, 64, 32, 32, 8, 8, 2), Memory("Dram", 0.75, 128, 500, 250, 64, 32)),
)

Timing = tuple[float, int, int]  # clock scale, burst bytes, latency


def _vendor_system(megahertz: int, sram: Timing, flash: Timing) -> System:
    """A system from a vendor's file: one latency for both directions, and one transfer outstanding."""

    def memory(kind: MemoryKind, timing: Timing) -> Memory:
        clock_scale, burst, latency = timing
        return Memory(kind, clock_scale, burst, latency, latency, max_reads=1, max_writes=1)

    return megahertz * 1e6, (memory("Sram", sram), memory("OffChipFlash", flash))


_ALIF_HP = _vendor_system(400, (0.762, 8, 29), (0.121, 16, 60))
_ALIF_HE = _vendor_system(160, (1.0, 8, 13), (0.303, 16, 24))
_ALIF_U85: System = (
    400e6,
    (Memory("Sram", 1.0, 32, 2, 2, 2, 2, 2), Memory("OffChipFlash", 0.121, 256, 15, 0, 1, 0)),
)


def _shared_sram(accelerator: str, system: System) -> Target:
    return Target(accelerator, *system, const_port=1, arena_port=0, cache_port=0)


def _dedicated_sram(accelerator: str, system: System) -> Target:
    return Target(accelerator, *system, const_port=1, arena_port=1, cache_port=0, cache_size=384 * KIB)


_REFERENCE_SYSTEMS = {
    "u55": (_shared_sram, _U55_HIGH_END, "Ethos_U55_High_End_Embedded, Shared_Sram"),
    "u65": (_dedicated_sram, _U65_HIGH_END, "Ethos_U65_High_End, Dedicated_Sram_384KB"),
    "u85": (_dedicated_sram, _U85_DRAM_MID, "Ethos_U85_SYS_DRAM_Mid, Dedicated_Sram_384KB"),
}


def _reference(accelerator: str) -> NamedTarget:
    memory_mode, system, sections = _REFERENCE_SYSTEMS[accelerator.split("-")[1]]
    return NamedTarget(accelerator, memory_mode(accelerator, system), None, sections, "Vela's Arm/vela.ini")


_CORSTONE = "ARM-software/CMSIS-Ethos-U"
_ALIF = "alifsemi/alif_ml-embedded-evaluation-kit, scripts/vela/ensemble_vela.ini"
_ALIF_NPUS = (
    ("", "ethos-u85-256", _ALIF_U85, "Ethos-U85"),
    ("-hp", "ethos-u55-256", _ALIF_HP, "high-performance core's Ethos-U55"),
    ("-he", "ethos-u55-128", _ALIF_HE, "high-efficiency core's Ethos-U55"),
)
_ALIF_SRAM1 = 2560 * KIB  # the bank to which that kit's RTSS-HP.ld and RTSS-HE.ld link the arena
# A board's SRAM is the most that its usual firmware can give to a model. docs/targets.md has the sources.
_BOARDS = (
    NamedTarget(
        "corstone-300",
        _shared_sram("ethos-u55-128", _U55_HIGH_END),
        2 * MIB,
        "Arm Corstone-300 with Ethos-U55",
        _CORSTONE,
    ),
    NamedTarget(
        "corstone-300-u65",
        _shared_sram("ethos-u65-256", _U65_MID_END),
        2 * MIB,
        "Arm Corstone-300 with Ethos-U65",
        _CORSTONE,
    ),
    NamedTarget(
        "corstone-320", _shared_sram("ethos-u85-256", _U85_DRAM_MID), 4 * MIB, "Arm Corstone-320", _CORSTONE
    ),
    NamedTarget(
        "alif-e7-hp",
        _shared_sram("ethos-u55-256", _ALIF_HP),
        _ALIF_SRAM1,
        "Alif Ensemble E7, high-performance core",
        _ALIF,
    ),
    NamedTarget(
        "alif-e7-he",
        _shared_sram("ethos-u55-128", _ALIF_HE),
        _ALIF_SRAM1,
        "Alif Ensemble E7, high-efficiency core",
        _ALIF,
    ),
    *(
        # One of two banks of SRAM: firmware keeps camera and display frames in the rest.
        NamedTarget(
            f"alif-{chip.lower()}{suffix}",
            _shared_sram(accelerator, system),
            4 * MIB,
            f"Alif Ensemble {chip}, {npu}",
            _ALIF,
        )
        for chip in ("E4", "E6", "E8")
        for suffix, accelerator, system, npu in _ALIF_NPUS
    ),
    NamedTarget(
        "openmv-ae3",
        _shared_sram("ethos-u55-256", _vendor_system(400, (0.762, 8, 29), (0.052, 16, 108))),
        4 * MIB - 256 * KIB,  # MicroPython's heap, less an allowance for its own tables and a script
        "OpenMV AE3, high-performance core",
        "openmv/openmv, tools/vela.ini",
    ),
    NamedTarget(
        "himax-we2",
        _shared_sram("ethos-u55-64", _vendor_system(400, (1.0, 32, 16), (0.015625, 32, 64))),
        1112 * KIB,  # the pool of the SSCMA firmware
        "Himax WE2, Grove Vision AI V2",
        "Seeed Studio's vela_config.ini",
    ),
    NamedTarget(
        "renesas-ra8p1",
        _shared_sram("ethos-u55-256", _vendor_system(500, (0.5, 128, 8), (0.5, 128, 8))),
        936 * KIB,  # the Cortex-M85's half, in Zephyr's ek_ra8p1.dtsi
        "Renesas RA8P1",
        "Renesas's RUHMI tools; Zephyr's board files",
        cpu_clock=1_000_000_000,  # the Cortex-M85
    ),
    NamedTarget(
        "nxp-imx93",
        _dedicated_sram("ethos-u65-256", _U65_HIGH_END),
        384 * KIB,
        "NXP i.MX 93",
        "nxp-imx/ethos-u-vela",
        cpu_clock=250_000_000,  # the Cortex-M33 that drives the NPU
    ),
)

# Elsewhere the CPU and the NPU share a clock.
BUILTIN_TARGETS = {
    named.name: replace(named, cpu_clock=named.cpu_clock or round(named.target.core_clock))
    for named in (*map(_reference, ACCELERATORS), *_BOARDS)
}
