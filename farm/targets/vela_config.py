"""Vela's four target flags, resolved to numbers with Vela's own defaults and rules."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from msgspec.structs import replace

from farm.spec.errors import UsageError
from farm.spec.target import Memory, MemoryKind, Port, Target
from farm.spelling import unknown
from farm.targets.builtin import ACCELERATORS, BUILTIN_TARGETS
from farm.targets.named import NamedTarget

if TYPE_CHECKING:
    from farm.targets.ini import Section

DEFAULT_ACCELERATOR = "ethos-u55-256"
_ARM_CONFIG = "Arm/vela.ini"
_DEFAULT_SECTIONS = {
    "u55": ("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "u65": ("Ethos_U65_Client_Server", "Dedicated_Sram_384KB"),
    "u85": ("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
}

_MEMORY_KINDS: tuple[MemoryKind, ...] = get_args(MemoryKind)
_SYSTEM_KEYS = (
    "core_clock",
    "axi0_port",
    "axi1_port",
    *(f"{kind}_{field}" for kind in _MEMORY_KINDS for field in Memory.__struct_fields__ if field != "kind"),
)
_MODE_KEYS = ("const_mem_area", "arena_mem_area", "cache_mem_area", "arena_cache_size")


def vela_target(
    accelerator: str | None = None,
    configs: Sequence[str | Path] = (),
    system_config: str | None = None,
    memory_mode: str | None = None,
    *,
    folder: Path = Path(),
) -> NamedTarget:
    """The target that `vela` would compile for.

    It is named ACCELERATOR-SYSTEM-MODE, unless it has just the numbers of the built-in ACCELERATOR.
    The arguments are `--accelerator-config`, `--config`, `--system-config` and `--memory-mode`.
    Relative paths start at `folder`.
    """
    from farm.targets.ini import Section  # most commands use built-in targets and need no parser

    accelerator = (accelerator or DEFAULT_ACCELERATOR).lower()
    if accelerator not in ACCELERATORS:
        raise UsageError(unknown("accelerator", accelerator, ACCELERATORS))
    if configs and not (system_config and memory_mode):
        raise UsageError("A configuration file needs both a system config and a memory mode to be named.")
    default_system, default_mode = default_sections(accelerator)
    system_config, memory_mode = system_config or default_system, memory_mode or default_mode
    files = [_locate(config, folder) for config in configs or [_ARM_CONFIG]]

    system = Section(files, f"System_Config.{system_config}", _SYSTEM_KEYS)
    ports = _memory(system, "axi0_port"), _memory(system, "axi1_port")
    hardware = Target(accelerator, system.positive("core_clock"), ports, 0, 0, 0)
    target = in_memory_mode(hardware, memory_mode, files)
    source = ", ".join(map(str, configs or [_ARM_CONFIG]))
    is_builtin = target == BUILTIN_TARGETS[accelerator].target
    name = accelerator if is_builtin else f"{accelerator}-{system_config}-{memory_mode}"
    return NamedTarget(name, target, description=f"{system_config}, {memory_mode}", source=source)


def default_sections(accelerator: str) -> tuple[str, str]:
    """The system config and the memory mode that Vela takes when none is named."""
    return _DEFAULT_SECTIONS[accelerator.split("-")[1]]


def in_memory_mode(hardware: Target, name: str, files: Sequence[Path] = ()) -> Target:
    """The same accelerator and memories, used as a section of these files says, or of Arm's file."""
    from farm.targets.ini import Section

    mode = Section(files or [_locate(_ARM_CONFIG, Path())], f"Memory_Mode.{name}", _MODE_KEYS)
    address_space = hardware.address_space
    cache_size = mode.whole("arena_cache_size", address_space, least=0, most=address_space)
    target = replace(
        hardware,
        const_port=_port(mode, "const_mem_area"),
        arena_port=_port(mode, "arena_mem_area"),
        cache_port=_port(mode, "cache_mem_area"),
        cache_size=cache_size if cache_size < address_space else None,
    )
    _check_ports(target, mode)
    return target


def _locate(config: str | Path, folder: Path) -> Path:
    """The path of a configuration file. `Folder/file.ini` means one that Vela ships, if there is one."""
    path = Path(os.path.expanduser(config))  # noqa: PTH111 (Path's own raises for an unknown user)
    vela = importlib.util.find_spec("ethosu")  # finds the package without running it
    if vela and len(path.parts) == 2 and not str(config).startswith(".") and not path.is_absolute():
        for root in vela.submodule_search_locations or ():
            if (shipped := Path(root, "config_files", path)).is_file():
                return shipped
    return folder / path


def _memory(system: Section, port_key: str) -> Memory:
    """The memory behind a port, with the defaults of Regor, Vela's compiler core."""
    kind = system.choice(port_key, _MEMORY_KINDS)
    return Memory(
        kind,
        clock_scale=system.positive(f"{kind}_clock_scale", 1.0),
        burst_length=system.whole(f"{kind}_burst_length", 64, least=1),
        read_latency=system.whole(f"{kind}_read_latency", 1, least=0),
        write_latency=system.whole(f"{kind}_write_latency", 1, least=0),
        max_reads=system.whole(f"{kind}_max_reads", 1, least=0),
        max_writes=system.whole(f"{kind}_max_writes", 1, least=0),
        ports_used=system.whole(f"{kind}_ports_used", 1, least=1),
    )


def _port(mode: Section, key: str) -> Port:
    return 0 if mode.choice(key, ("Axi0", "Axi1")) == "Axi0" else 1


def _check_ports(target: Target, mode: Section) -> None:
    sram_only = target.const_port == target.arena_port == target.cache_port
    rules = (
        ("cache_mem_area", target.cache_port, ("Sram",)),
        ("arena_mem_area", target.arena_port, ("Sram", "Dram")),
        ("const_mem_area", target.const_port, ("Sram",) if sram_only else _MEMORY_KINDS[1:]),
    )
    for key, port, allowed in rules:
        if (kind := target.ports[port].kind) not in allowed:
            raise mode.error(
                f"{key} is Axi{port}, which the system config connects to {kind}. "
                f"It must be {' or '.join(allowed)}: choose a memory mode that suits the system config."
            )
