"""farm artifacts, show, layers, sql and targets."""

from collections.abc import Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import asdict

from farm.cli.common import ranking_options, selection, with_farm
from farm.cli.output import (
    Column,
    Format,
    format_options,
    print_csv,
    print_json,
    print_rows,
    print_table,
    print_text,
    printable,
)
from farm.cli.results import LATENCY_COLUMN
from farm.records import SORT_KEYS, Detail, Entry
from farm.report import reproduce, standing, wording
from farm.spec.build import Layer
from farm.targets import BUILTIN_TARGETS, format_size

if TYPE_CHECKING:
    from farm import Farm

_TABLE_ROWS = 50

_OPERATOR = Column("operator", lambda row: f"#{row['index']} {row['operator']}")
_LAYER_COLUMNS = (
    _OPERATOR,
    Column("output", lambda row: wording.shape(row["output_shape"])),
    Column("cycles", "cycles"),
    Column("share", lambda row: f"{row['share']:.0%}", right=True),
    Column("bound", "bound"),
    Column("SRAM", "sram_bytes"),
    Column("block", lambda row: wording.shape(row["block"]) or None),
    Column("cascade", "cascade"),
)
_WORST_LAYER_COLUMNS = (
    Column("model", "model"),
    Column("target", "target"),
    _OPERATOR,
    Column("cycles", "cycles"),
    Column("by", "cycles_by"),
    Column("bound", "bound"),
)


def print_entries(entries: Sequence[Entry], format: Format) -> None:
    columns = [
        Column("artifact", "short_id"),
        Column("model", "model"),
        Column("target", "target"),
        LATENCY_COLUMN,
        Column("cycles", "cycles"),
        Column("by", "cycles_by"),
        Column("SRAM", "sram_bytes"),
        Column("flash", "flash_bytes"),
        Column("CPU", "cpu_ops"),
    ]
    if any(entry.board_cycles or entry.fvp_cycles for entry in entries):
        # It takes the place of flash, to stay within 80 columns.
        columns[6:8] = Column("measured", lambda entry: wording.measured(entry) or None), columns[6]
    if all(entry.cycles_by == "stream" for entry in entries):  # it would say nothing
        del columns[5]
    print_rows(entries, columns, format, empty="No artifact matches.", fields=Entry.__struct_fields__)


@click.command()
@selection
@click.option("--fits", "--fits-in", metavar="SIZE", help="Only builds within this SRAM, reserve included.")
@click.option("--best", is_flag=True, help="Only the fastest build with the latest one's interface.")
@click.option("--sort", type=click.Choice(list(SORT_KEYS)), default="model", show_default=True)
@click.option(
    "-n", "--limit", type=click.IntRange(1), metavar="N", help=f"[default: {_TABLE_ROWS} in a table]"
)
@format_options
@with_farm()
def artifacts(farm: "Farm", format: Format, **query: Any) -> None:
    """List stored builds. Sizes are in bytes, and "by" names the estimator of the cycles.

    Estimators are never compared, so --best keeps a build for each. Measurements decide between builds that
    both have one.

    \b
    Example:
      farm artifacts -t himax-we2 --fits 256KiB --best
    """
    entries = farm.artifacts(**query)
    shown = entries[:_TABLE_ROWS] if format == "table" and not query["limit"] else entries
    print_entries(shown, format)
    if len(shown) < len(entries):
        print_text(f"These are {len(shown)} of {len(entries):,}. For more, use --limit, --json or --csv.")


@click.command()
@selection
@ranking_options
@format_options
@with_farm()
def show(farm: "Farm", format: Format, **query: Any) -> None:
    """Show one artifact: its figures, checks and provenance, and the command that reproduces it.

    \b
    Example:
      farm show 3f9a
      farm show nightly -m kws -t himax-we2
    """
    detail = farm.show(**query)
    facts = asdict(detail)
    record = asdict(facts.pop("entry")) | {
        "target_spec": facts.pop("target"),
        "command": reproduce.command(detail),
    }
    if format == "json":
        print_json(record | facts)
    elif format == "csv":
        print_csv([record])
    else:
        title = f"{detail.entry.model} on {detail.entry.target} ({detail.target.accelerator})"
        columns = Column("model", itemgetter(0)), Column(title, itemgetter(1))
        print_table([*_figures(detail), *wording.provenance(detail)], columns)
        click.echo("\nTo reproduce it:")
        for command in reproduce.commands(detail):
            click.echo(f"  {printable(command)}")


def _figures(detail: Detail) -> list[tuple[str, str]]:
    entry, rival = detail.entry, detail.against_vela
    assert entry.cycles_by
    figures = [
        (
            "time",
            wording.latency(entry) and f"{wording.latency(entry)}, estimated: {wording.latency_split(entry)}",
        ),
        ("score", wording.score(entry)),
        ("cycles", f"{entry.cycles:,}, {wording.ESTIMATORS[entry.cycles_by]}"),
        ("measured", wording.measured_against_estimate(entry)),
        *(("vs Vela", line) for line in (standing.sentences(entry, rival) if rival else ())),
        ("SRAM", f"{entry.sram_bytes:,} bytes, plus a reserve of {entry.reserve_bytes:,}"),
        ("arena", f"{entry.arena_bytes:,} bytes, and {entry.fast_scratch_bytes:,} of fast scratch"),
        ("resident", wording.resident(entry)),
        ("shared", wording.shared(entry)),
        ("flash", f"{entry.flash_bytes:,} bytes"),
        ("input", "overwritten as it runs" if detail.input_overwritten else "left intact"),
        (
            "operators",
            f"{entry.npu_ops} on the NPU, {entry.cpu_ops} on the CPU; scheduled by {entry.scheduled_by}",
        ),
        *(
            ("CPU", f"#{placed.index} {placed.operator}: {wording.why(placed)}")
            for placed in detail.placements
            if placed.where == "cpu"
        ),
        *(("repair", wording.repair(made)) for made in detail.repairs),
        *((name, f"{check.result}: {check.reason}") for name, check in asdict(detail.checks).items()),
    ]
    return [(label, text) for label, text in figures if text]


@click.command()
@selection
@ranking_options
@click.option("-n", "--worst", type=click.IntRange(1, 10**6), metavar="N", help="Only the N slowest.")
@format_options
@with_farm()
def layers(farm: "Farm", format: Format, **query: Any) -> None:
    """List an artifact's NPU layers by source operator, with what bounds each.

    For a run, or with no argument for the latest builds in the store, list the ten slowest. A layer is bound
    by its MACs, the output stage, SRAM or flash. Cycles are estimates.

    \b
    Example:
      farm layers 3f9a
      farm layers -t himax-we2 --worst 20
    """
    of_build = ("artifact", "model", "target", "cycles_by")
    rows = [
        {field: getattr(row.entry, field) for field in of_build}
        | asdict(row.layer)
        | {"share": round(row.layer.cycles / (row.entry.cycles or 1), 4)}
        for row in farm.layers(**query)
    ]
    builds = {f"{row['model']} on {row['target']}, cycles by {row['cycles_by']}" for row in rows}
    if len(builds) == 1 and format == "table":
        print_text(*builds)
    columns = _LAYER_COLUMNS if len(builds) == 1 else _WORST_LAYER_COLUMNS
    fields = (*of_build, *Layer.__struct_fields__, "share")
    print_rows(rows, columns, format, empty="No layer runs on the NPU.", fields=fields)


@click.command()
@click.argument("query")
@format_options
@with_farm()
def sql(farm: "Farm", query: str, format: Format) -> None:
    """Run one read-only SELECT.

    \b
    Views:
      v_results       each model and target ever asked for, failures included
      v_artifacts     each build, under the latest request for it
      v_layers        their NPU layers
      v_withheld      the builds that have failed a check
      v_failed_checks those checks, with their reasons
      v_runs          each sweep, with counts by status
      v_measurements  every measured cycle count
      v_scores        each artifact's score on each data set
      v_device_runs   every run on a device, with or without a count
      v_estimator_error  how far the estimates are from the counts, by target

    \b
    Example:
      farm sql "SELECT model, min(sram_bytes) FROM v_artifacts GROUP BY model"
    """
    answer = farm.sql(query)
    rows = [dict(zip(answer.columns, row, strict=True)) for row in answer.rows]
    if format == "csv":
        print_csv(rows, answer.columns)
    else:
        print_rows(rows, [Column(name, name) for name in answer.columns], format, empty="No rows.")


@click.command()
@format_options
def targets(format: Format) -> None:
    """List the built-in targets. A board's SRAM is its default limit.

    \b
    Example:
      farm targets --json
    """
    rows = [
        {"name": named.name, "accelerator": named.target.accelerator} | asdict(named)
        for named in BUILTIN_TARGETS.values()
    ]
    columns = (
        Column("target", "name"),
        Column("NPU", lambda row: row["accelerator"].removeprefix("ethos-")),
        Column("MHz", lambda row: round(row["target"].core_clock / 1e6)),
        Column("CPU MHz", lambda row: round(row["cpu_clock"] / 1e6)),
        Column("SRAM", lambda row: row["sram"] and format_size(row["sram"]), right=True),
        Column("system", "description"),
    )
    print_rows(rows, columns, format)
