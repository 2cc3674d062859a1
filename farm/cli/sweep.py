"""farm sweep and farm schedule."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from farm.cli.common import PATH, detach_option, output_option, with_farm
from farm.cli.output import Column, Format, format_options, print_rows, print_table, print_text
from farm.cli.results import show_results
from farm.records import Highlights, Schedule
from farm.report import wording

if TYPE_CHECKING:
    from farm import Farm

_SLOWEST_COLUMNS = (
    Column("model", "model"),
    Column("slowest layer", "layer"),
    Column("share", "share", right=True),
    Column("bound by", "bound"),
    Column("on", "targets"),
)
_SCHEDULE_COLUMNS = (
    Column("name", "name"),
    Column("schedule", "cron"),
    Column("next (UTC)", "next_at"),
    Column("last run", lambda schedule: "see below" if schedule.last_error else schedule.last_run),
    Column("manifest", "manifest"),
)


@click.command()
@click.argument("manifest", type=PATH)
@click.option("--name", metavar="NAME", help="Store the run under this name, and not the manifest's.")
@output_option
@detach_option
@format_options
@with_farm(runs_jobs=True)
def sweep(farm: "Farm", manifest: Path, name: str | None, output: Path, detach: bool, format: Format) -> None:
    """Build a manifest's models for its targets, as one stored run.

    Only what has changed since any earlier request is built again.

    \b
    Example:
      farm sweep zoo.toml
    """
    results = farm.sweep(manifest, output=output, detach=detach, name=name)
    try:
        # Notes would bury a large table. They are in the JSON, and in `farm show`.
        brief = [replace(result, notes=()) for result in results]
        show_results(brief if format == "table" else results, format)
    finally:  # show_results exits if any has failed
        if format == "table" and not detach:
            highlights = farm.highlights(results[0].batch)
            _show_slowest(highlights)
            _show_cpu_operators(highlights)
            print_text(
                f"Stored as run {results[0].batch}. For reasons and notes: farm show -m MODEL -t TARGET"
            )


def _show_slowest(highlights: Sequence[Highlights]) -> None:
    """One row for all the targets on which a model has the same slowest layer."""
    alike = defaultdict(list)
    for each in highlights:
        if layer := each.slowest:
            share = layer.cycles / (each.entry.cycles or 1)
            alike[each.entry.model, f"#{layer.index} {layer.operator}"].append((each, share, layer.bound))
    rows = []
    for (model, label), group in alike.items():
        members, shares, bounds = zip(*group, strict=True)
        rows.append(
            {
                "model": model,
                "layer": label,
                "share": "-".join(dict.fromkeys(f"{100 * end(shares):.0f}" for end in (min, max))) + "%",
                "bound": ", ".join(wording.BOUNDS[bound] for bound in dict.fromkeys(bounds)),
                "targets": _targets(members, highlights),
            }
        )
    if rows:
        click.echo()
        print_table(rows, _SLOWEST_COLUMNS)
        click.echo()


def _show_cpu_operators(highlights: Sequence[Highlights]) -> None:
    alike = defaultdict(list)
    for each in highlights:
        if each.on_cpu:
            alike[each.entry.model, wording.on_cpu(each.on_cpu)].append(each)
    for (model, operators), members in alike.items():
        print_text(f"On the CPU in {model}, on {_targets(members, highlights)}: {operators}")


def _targets(members: Sequence[Highlights], everything: Sequence[Highlights]) -> str:
    asked = sum(each.entry.model == members[0].entry.model for each in everything)
    return f"all {asked}" if len(members) == asked > 1 else ", ".join(each.entry.target for each in members)


@click.group()
def schedule() -> None:
    """Have `farm scheduler` run manifests on their cron schedules, in UTC.

    \b
    Example:
      farm schedule add zoo.toml
    """


@schedule.command()
@click.argument("manifest", type=PATH)
@format_options
@with_farm()
def add(farm: "Farm", manifest: Path, format: Format) -> None:
    """Schedule a manifest.

    The scheduler reads it and its models afresh at each turn, so it must be able to read the same path.

    \b
    Example:
      farm schedule add zoo.toml
    """
    print_rows([farm.schedule_add(manifest)], _SCHEDULE_COLUMNS, format)


@schedule.command("list")
@format_options
@with_farm()
def list_(farm: "Farm", format: Format) -> None:
    """List the schedules, and how each last went.

    \b
    Example:
      farm schedule list
    """
    schedules = farm.schedule_list()
    print_rows(
        schedules,
        _SCHEDULE_COLUMNS,
        format,
        empty="No manifest is scheduled.",
        fields=Schedule.__struct_fields__,
    )
    for each in schedules:
        if each.last_error and format == "table":
            print_text(f"{each.name}: {each.last_error}")


@schedule.command()
@click.argument("name")
@format_options
@with_farm()
def remove(farm: "Farm", name: str, format: Format) -> None:
    """Remove a schedule. Its runs stay.

    \b
    Example:
      farm schedule remove nightly
    """
    removed = farm.schedule_remove(name)
    if format == "table":
        print_text(f"Removed the schedule {removed.name}.")
    else:
        print_rows([removed], _SCHEDULE_COLUMNS, format)
