"""farm gc, pin and db."""

import re
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

from farm.cli.common import with_farm
from farm.cli.output import json_option, print_json, print_text
from farm.records import SHORT_ID
from farm.targets import format_size

if TYPE_CHECKING:
    from farm import Farm

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _age(_context: click.Context, _parameter: click.Parameter, text: str | None) -> timedelta | None:
    if text is None:
        return None
    if match := re.fullmatch(r"(\d{1,6}) ?([smhdw])", text.strip()):
        return timedelta(**{_UNITS[match[2]]: int(match[1])})
    raise click.BadParameter("Give a whole number and one of s, m, h, d and w, as in 30d.")


@click.command()
@click.option(
    "--older-than", metavar="AGE", callback=_age, help="Delete batches older than this, such as 30d."
)
@click.option(
    "--max-size", metavar="SIZE", help="Delete the oldest batches until the stored files fit in this."
)
@click.option(
    "--keep-runs",
    type=click.IntRange(0, 10**6),
    default=2,
    metavar="N",
    help="Always keep the latest runs of each sweep.  [default: 2]",
)
@click.option("--dry-run", is_flag=True, help="Only say what would be deleted.")
@json_option
@with_farm()
def gc(farm: "Farm", as_json: bool, **policy: Any) -> None:
    """Prune the store by age or size. It is safe beside running jobs.

    Unfinished work, pinned and measured artifacts, and whatever a kept batch needs all stay.

    \b
    Example:
      farm gc --older-than 30d --max-size 20GiB --dry-run
    """
    pruned = farm.gc(**policy)
    if as_json:
        print_json(pruned)
    else:
        verb = "Would delete" if pruned.dry_run else "Deleted"
        print_text(
            f"{verb} {pruned.batches} batches, {pruned.jobs} jobs and {pruned.artifacts} artifacts, "
            f"freeing {format_size(pruned.freed_bytes)} and keeping {format_size(pruned.kept_bytes)}."
        )


@click.command()
@click.argument("artifact")
@click.option("--remove", is_flag=True, help="Take the pin away.")
@json_option
@with_farm()
def pin(farm: "Farm", artifact: str, remove: bool, as_json: bool) -> None:
    """Keep an artifact, with its source model and provenance, whatever gc is told.

    \b
    Example:
      farm pin 3f9a2c
    """
    found = farm.pin(artifact, pinned=not remove)
    if as_json:
        print_json({"artifact": found, "pinned": not remove})
    else:
        print_text(f"{'Unpinned' if remove else 'Pinned'} {found[:SHORT_ID]}.")


@click.group()
def db() -> None:
    """Look after the store's tables.

    \b
    Example:
      farm db upgrade
    """


@db.command()
@json_option
@with_farm()
def upgrade(farm: "Farm", as_json: bool) -> None:
    """Create the store, or migrate it to this version of npu-farm.

    \b
    Example:
      farm db upgrade --db postgresql://farm@db/farm
    """
    before, after = farm.upgrade()
    if as_json:
        print_json({"before": before, "after": after})
    elif before == after:
        print_text(f"The store is at revision {after}.")
    else:
        print_text(f"Migrated from {before} to {after}.")
