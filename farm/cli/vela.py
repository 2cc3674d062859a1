"""farm vela, also installed as farm-vela, and farm cmake."""

import subprocess
import sys
from importlib.resources import files
from typing import TYPE_CHECKING

import click

from farm.cli.common import opened_farm
from farm.cli.output import printable
from farm.drop_in.flags import Invocation, parse

if TYPE_CHECKING:
    from farm.api.drop_in import StoodIn

_MEMORIES = {
    "sram": "SRAM",
    "dram": "DRAM",
    "on_chip_flash": "On-chip Flash",
    "off_chip_flash": "Off-chip Flash",
}


@click.command(add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def vela(arguments: tuple[str, ...]) -> None:
    """Take Vela's flags and write Vela's files, with a build that is no larger and no slower."""
    asked = parse(arguments)
    if asked is None:
        sys.exit(subprocess.call([sys.executable, "-P", "-m", "ethosu.vela", *arguments]))
    with opened_farm({}, warm_up="build") as farm:
        done = farm.vela(asked)
        lines = _summary(asked, done)
        if asked.lists_cpu_operators:
            placements = farm.show(done.velas.artifact).placements
            lines += [f"   CPU: {each.operator} = {each.name}" for each in placements if each.where == "cpu"]
    click.echo("\n".join(map(printable, [*lines, *done.velas.notes])))


def _summary(asked: Invocation, done: "StoodIn") -> list[str]:
    """In the words of Vela's own summary, which scripts search for."""
    row, ours, velas = done.summary, done.result, done.velas
    used = {title: float(row[f"{area}_memory_used"]) for area, title in _MEMORIES.items()}
    operators = (velas.cpu_ops or 0) + (velas.npu_ops or 0)
    return [
        f"Network summary for {row['network']}",
        f"{'Accelerator configuration':33}{row['accelerator_configuration']:>20}",
        f"{'System configuration':33}{asked.system_config:>20}",
        f"{'Memory mode':33}{asked.memory_mode:>20}",
        *(f"{f'Total {title} used':41}{size:12.2f} KiB" for title, size in used.items() if size),
        f"CPU operators = {velas.cpu_ops} ({(velas.cpu_ops or 0) / operators:4.1%})",
        f"NPU operators = {velas.npu_ops} ({(velas.npu_ops or 0) / operators:4.1%})",
        f"{'Total cycles':41}{ours.cycles:12} cycles/batch (an estimate)",
        f"Vela's build takes {velas.cycles:,} cycles by the same estimator, and an arena of "
        f"{velas.arena_bytes:,} bytes against {ours.arena_bytes:,}.",
    ]


@click.command()
def cmake() -> None:
    """Print the path of the CMake module that defines npu_farm_add_model().

    \b
    Example:
      farm cmake
    """
    click.echo(files("farm.firmware") / "cmake" / "NpuFarm.cmake")
