"""Every flag of Vela 5.2. Each is honoured, or has no effect on the file, or is refused by name.

They are parsed with argparse, as Vela's are, so that scripts may abbreviate them in the same way.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NoReturn

from msgspec.structs import replace

from farm.spec.errors import UsageError
from farm.spec.options import VelaOptions, ignored_operators
from farm.targets import NamedTarget, vela_target
from farm.targets.vela_config import DEFAULT_ACCELERATOR, default_sections

_UNNAMED = "internal-default"
_FEATURES = {
    "chaining": "Grouping",
    "fwd": "FWD",
    "cascading": "Cascading",
    "buffering": "WeightBuffering",
    "ifm-reuse": "ReuseIFM",
}
# These only print, or are for Vela's legacy core, and its compiler ignores them.
_WITHOUT_EFFECT = (
    *("--verbose-config", "--verbose-graph", "--verbose-quantization", "--verbose-packing"),
    *("--verbose-tensor-purpose", "--verbose-tensor-format", "--verbose-schedule", "--verbose-allocation"),
    *("--verbose-high-level-command-stream", "--verbose-register-command-stream", "--verbose-operators"),
    *("--verbose-weights", "--verbose-cycle-estimate", "--verbose-progress", "--timing"),
    *("--show-subgraph-io-summary", "--force-symmetric-int-weights", "--debug-force-regor"),
)
_NUMBERS_WITHOUT_EFFECT = ("--max-block-dependency", "--recursion-limit", "--hillclimb-max-iterations")
_QUESTIONS = ("--version", "--api-version", "--supported-ops-report", "--list-config-files")
_REFUSED = {
    "--enable-debug-db": "that database describes Vela's schedule, which a tune replaces",
    "--debug-force-legacy-core": "the farm runs only Vela's current core",
}


@dataclass(frozen=True)
class Invocation:
    """What a `vela` command line asks to have compiled."""

    network: Path
    target: NamedTarget
    system_config: str
    memory_mode: str
    options: VelaOptions
    folder: Path
    format: Literal["tflite", "raw"]
    lists_layers: bool
    lists_cpu_operators: bool

    def file(self, ending: str) -> Path:
        return self.folder / f"{self.network.stem}_{ending}"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}.")


def parse(arguments: Sequence[str]) -> Invocation | None:
    """None if the command only asks something about Vela itself, such as its version."""
    given = _parser().parse_args(arguments)
    if given.question or given.list_configs:
        return None
    if given.refused:
        raise UsageError(f"{given.refused} is not supported: {_REFUSED[given.refused]}. Run `vela` for that.")
    if given.network is None:
        raise UsageError("The following argument is required: NETWORK.")
    system, mode = (None if name == _UNNAMED else name for name in (given.system_config, given.memory_mode))
    target = vela_target(given.accelerator_config, given.config, system, mode)
    options = _options(given)
    if target.target.has_dedicated_cache and options.arena_cache_size is not None:
        cached = replace(target.target, cache_size=options.arena_cache_size)
        if cached != target.target:
            target = replace(target, name=f"{target.name}-{options.arena_cache_size}", target=cached)
    default_system, default_mode = default_sections(target.target.accelerator)
    return Invocation(
        given.network,
        target,
        system or default_system,
        mode or default_mode,
        options,
        given.output_dir,
        given.output_format,
        given.verbose_performance or given.verbose_all,
        given.show_cpu_operations,
    )


def _options(given: argparse.Namespace) -> VelaOptions:
    options = VelaOptions(
        given.optimise,
        given.arena_cache_size,
        given.tensor_allocator,
        given.cpu_tensor_alignment,
        given.cop_format,
        given.separate_io_regions,
        given.experimental_softmax_int16_neg_exp_range,
        ignored_operators(given.ignore_ops),
        tuple(feature for feature in _FEATURES.values() if feature in given.disabled),
    )
    options.check()
    return options


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "farm vela",
        description="Compile as `vela` does, into the same files, then tune: never larger, never slower.",
        usage="farm vela [OPTIONS] NETWORK",
        epilog="Example: farm vela kws.tflite --optimise Size",
    )
    add, defaults = parser.add_argument, VelaOptions()
    add("network", metavar="NETWORK", nargs="?", type=Path)
    add("--output-dir", type=Path, default=Path("output"))
    add("--output-format", choices=["tflite", "raw"], default="tflite")
    add("--accelerator-config", default=DEFAULT_ACCELERATOR)
    add("--config", action="append", default=[])
    add("--system-config", default=_UNNAMED)
    add("--memory-mode", default=_UNNAMED)
    add("--optimise", choices=["Size", "Performance"], default=defaults.optimise)
    add("--arena-cache-size", type=int)
    add(
        "--tensor-allocator",
        choices=["LinearAlloc", "Greedy", "HillClimb"],
        default=defaults.tensor_allocator,
    )
    add("--cpu-tensor-alignment", type=int, default=defaults.cpu_tensor_alignment)
    add("--cop-format", choices=["COP1", "COP2"], default=defaults.cop_format)
    add("--separate-io-regions", action="store_true")
    add(
        "--experimental-softmax-int16-neg-exp-range",
        type=float,
        metavar="X",
        default=defaults.softmax_int16_neg_exp_range,
    )
    add("--ignore-ops", action="append", default=[], metavar="OP[,OP...]")
    for flag, feature in _FEATURES.items():
        add(f"--disable-{flag}", action="append_const", const=feature, dest="disabled", default=[])
    for flag in ("--verbose-performance", "--verbose-all", "--show-cpu-operations"):
        add(flag, action="store_true")
    add("--list-configs", help="answered by Vela")
    for flag in _QUESTIONS:
        add(flag, action="store_true", dest="question", help="answered by Vela")
    for flag in _WITHOUT_EFFECT:
        add(flag, action="store_true", help="no effect")
    for flag in _NUMBERS_WITHOUT_EFFECT:
        add(flag, type=int, metavar="N", help="no effect")
    for flag in _REFUSED:
        add(flag, action="store_const", const=flag, dest="refused", help="refused")
    return parser
