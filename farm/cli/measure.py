"""farm measure."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import asdict

from farm.cli.common import detach_option, with_farm
from farm.cli.output import Column, Format, format_options, print_rows, print_text
from farm.cli.query import print_entries
from farm.records import SHORT_ID, SOURCES, UNFINISHED, Measurement, Source
from farm.spec.device import RunResult

if TYPE_CHECKING:
    from farm import Farm
    from farm.api.measuring import Measured

_RUN_COLUMNS = (
    Column("artifact", lambda row: row["artifact"][:SHORT_ID]),
    Column("target", "target"),
    Column("status", "status"),
    Column("source", "source"),
    Column("measured", "npu_cycles"),
    Column("estimated", "cycles"),
)


@click.command()
@click.argument("what", type=click.Path(readable=False), metavar="ARTIFACT|FILE.csv")
@click.argument("cycles", required=False)
@click.option(
    "--source", type=click.Choice(SOURCES), default="board", help="fvp is Arm's simulator.  [default: board]"
)
@click.option("-t", "--target", metavar="NAME", help="Needed if several targets led to the same bytes.")
@click.option("--run", is_flag=True, help="Run the artifact on a device, and check its outputs.")
@click.option("--samples", type=int, metavar="N", help="With --run: how many times.  [default: 1]")
@click.option("--clear", is_flag=True, help="With --run: right outputs end the artifact's withholding.")
@detach_option
@format_options
@with_farm(runs_jobs=True)
def measure(
    farm: "Farm",
    what: str,
    cycles: str | None,
    source: Source,
    target: str | None,
    run: bool,
    samples: int | None,
    clear: bool,
    detach: bool,
    format: Format,
) -> None:
    """Record the NPU cycles that an artifact really took, or have a device count them.

    A CSV file has the columns artifact and cycles, and may have source and target. Measured artifacts are
    pinned, so gc keeps them.

    \b
    Example:
      farm measure 3f9a 412500
      farm measure 3f9a --run --runner farm-runner-qemu
      farm measure bench.csv --source fvp
    """
    from farm.measurements import parse_cycles, read_measurements

    if run:
        if cycles is not None:
            raise click.UsageError("Give a count or --run, not both.")
        times = 1 if samples is None else samples
        _print_runs(
            farm.run_on_device(what, target=target, samples=times, clear=clear, detach=detach), format
        )
        return
    if samples is not None or clear or detach or farm.runner:
        raise click.UsageError("--runner, --samples, --clear and --detach need --run.")
    if cycles is None and re.fullmatch("[0-9a-fA-F]+", what) and not Path(what).exists():
        raise click.UsageError(
            f"Give --run, or the count after the artifact, as in: farm measure {what} 412500"
        )
    if cycles is None:
        measurements = read_measurements(Path(what), source, target)
    else:
        measurements = [Measurement(what, parse_cycles(cycles), source, target)]
    print_entries(farm.measure(measurements), format)


def _print_runs(samples: "Sequence[Measured]", format: Format) -> None:
    """Exits with 1 if any has ended badly."""
    print_rows([_row(sample) for sample in samples], _RUN_COLUMNS, format)
    results = [sample.result for sample in samples]
    sentences = [result.error for result in results if result.error]
    if wrong := next((sample for sample in samples if sample.run and sample.run.difference), None):
        sentences.append(
            f"It is withheld for {wrong.entry.target}. A new tune will take the next best build."
        )
    if any(result.status in UNFINISHED for result in results):
        sentences.append(
            f"Queued as batch {results[0].batch}. Wait for it with: farm wait {results[0].batch}"
        )
    for sentence in dict.fromkeys(sentences):
        print_text(sentence, err=format != "table")
    if any(result.status not in ("ok", *UNFINISHED) for result in results):
        click.get_current_context().exit(1)


def _row(sample: "Measured") -> dict[str, Any]:
    ended = {name: getattr(sample.result, name) for name in ("status", "error", "cause", "batch", "job")}
    said = asdict(sample.run.result) if sample.run else dict.fromkeys(RunResult.__struct_fields__)
    said["arena_used_bytes"] = said.pop("arena_bytes")
    return asdict(sample.entry) | ended | said
