"""farm inspect."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from farm.cli.common import PATH, target_options, with_farm
from farm.cli.output import Column, json_option, print_json, print_table, print_text
from farm.spec.inspection import Inspection
from farm.targets import NamedTarget

if TYPE_CHECKING:
    from farm import Farm

_COLUMNS = (
    Column("kernel", "number"),
    Column("operator", "operator"),
    Column("output", lambda kernel: "x".join(map(str, kernel.output_shape))),
    Column("MACs", "macs"),
    Column("cycles", "cycles"),
    Column("bound by", "bound"),
)


@click.command()
@click.argument("file", type=PATH)
@functools.partial(target_options, optional=True)
@json_option
@with_farm(runs_jobs=True)
def inspect(
    farm: "Farm", file: Path, targets: list[NamedTarget] | None, as_json: bool, memory_mode: str | None = None
) -> None:
    """Show what a compiled file needs and costs, with no source model.

    It takes a .tflite file from Vela, a .pte, Vela's raw .npz, or an artifact's id. Without -t, the estimates
    are for Arm's reference system with the file's accelerator. A hazard exits with 1.

    \b
    Example:
      farm inspect detector_vela.tflite -t himax-we2
    """
    if targets and len(targets) > 1:
        raise click.UsageError("Inspect for one target at a time.")
    found = farm.inspect(file, targets[0] if targets else None, memory_mode=memory_mode)
    if as_json:
        print_json(found)
    else:
        print_text("\n".join(_sentences(found)))
        if found.costliest:
            click.echo()
            print_text(f"The costliest of {found.kernels:,} kernels:")
            print_table(found.costliest, _COLUMNS)
    click.get_current_context().exit(int(found.hazards.result == "fail"))


def _sentences(found: Inspection) -> Iterator[str]:
    streams = "1 command stream" if found.streams == 1 else f"{found.streams:,} command streams"
    yield f"Accelerator: {found.accelerator}, with {streams}. Figures are for the target {found.target}."
    yield (
        f"SRAM: {found.sram_bytes:,} bytes (arena {found.arena_bytes:,}, fast scratch "
        f"{found.fast_scratch_bytes:,}), plus a reserve of {found.reserve_bytes:,}."
    )
    yield f"Flash: {found.flash_bytes:,} bytes."
    if found.cycles is not None:
        yield f"Cycles: {found.cycles:,}, or {found.milliseconds:,.3f} ms. It is an estimate of NPU time."
    if found.latency_ms is not None:
        yield f"The whole model: {found.latency_ms:,.3f} ms, with {found.cpu_cycles:,} CPU cycles."
    elif found.unpriced:
        yield f"The whole model's time is unknown: there is no estimate for {', '.join(found.unpriced)}."
    yield f"On the CPU: {', '.join(found.cpu_operators) or 'nothing'}."
    yield f"Hazards: {found.hazards.result}. {found.hazards.reason}"
    yield from found.notes
