"""The command that makes an artifact again."""

import shlex
from collections.abc import Iterator

import msgspec
from msgspec.structs import asdict

from farm.files import path_component
from farm.records import Detail, Entry
from farm.spec.file_kinds import SUFFIXES
from farm.spec.target import Target
from farm.targets import BUILTIN_TARGETS

_SECTION = "Target"
_OTHER_FLAGS = {"softmax_int16_neg_exp_range": "--experimental-softmax-int16-neg-exp-range"}


def source_names(detail: Detail) -> tuple[str, str | None]:
    """The model's file, and the configuration file that a target needs unless it is built in."""
    builtin = BUILTIN_TARGETS.get(detail.entry.target)
    config = (
        None if builtin and builtin.target == detail.target else f"{path_component(detail.entry.target)}.ini"
    )
    return path_component(detail.entry.model) + SUFFIXES[detail.source_kind], config


def commands(detail: Detail) -> tuple[str, str]:
    """The command that fetches an artifact's source files from the store, and the one that builds them."""
    entry = detail.entry
    fetch = ["farm", "get", entry.short_id, "-m", entry.model, "-t", entry.target, "-f", "source"]
    output = entry.short_id if _is_in_group(detail) else f"{entry.short_id}/{source_names(detail)[0]}"
    return shlex.join([*fetch, "-o", output]), command(detail)


def command(detail: Detail) -> str:
    model, config = source_names(detail)
    folder = detail.entry.short_id
    if _is_in_group(detail):  # whose sources are all fetched
        folder, model = f"{folder}/{path_component(detail.entry.target)}", ""
    words = ["farm", detail.entry.mode, f"{folder}/{model}"]
    if config:
        words += ["--accelerator-config", detail.target.accelerator, "--config", f"./{folder}/{config}"]
        words += ["--system-config", _SECTION, "--memory-mode", _SECTION]
    else:
        words += ["-t", detail.entry.target]
    return shlex.join([*words, *flags(detail.entry)])


def flags(entry: Entry) -> list[str]:
    options = msgspec.json.decode(entry.options)
    if options.pop("sram_is_default", False):  # the board's, which as a flag would lift the original's bound
        del options["limits"]["sram"]
    return list(_flags(options))


def _is_in_group(detail: Detail) -> bool:
    return detail.entry.shared_sram_bytes is not None


def _flags(options: dict[str, object]) -> Iterator[str]:
    """The flags for stored options, which leave out their defaults and are named after their flags."""
    for name, value in options.items():
        if name == "data":  # it is scored on, and changes nothing in the file
            continue
        flag = _OTHER_FLAGS.get(name, f"--{name.replace('_', '-')}")
        if name == "together":
            yield flag
        elif isinstance(value, dict):
            yield from _flags(value)
        elif isinstance(value, list):
            yield from (flag, ",".join(value))
        else:
            yield from (flag,) if value is True else (flag, str(value))


def config_text(target: Target) -> str:
    """A Vela configuration file that resolves to this target."""
    lines = [f"[System_Config.{_SECTION}]", f"core_clock={target.core_clock!r}"]
    lines += [f"axi{port}_port={memory.kind}" for port, memory in enumerate(target.ports)]
    for memory in dict.fromkeys(target.ports):
        lines += [f"{memory.kind}_{key}={value}" for key, value in asdict(memory).items() if key != "kind"]
    lines += ["", f"[Memory_Mode.{_SECTION}]"]
    lines += [f"{area}_mem_area=Axi{getattr(target, f'{area}_port')}" for area in ("const", "arena", "cache")]
    if target.cache_size is not None:
        lines.append(f"arena_cache_size={target.cache_size}")
    return "\n".join([*lines, ""])
