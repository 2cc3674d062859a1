"""farm diff and farm baseline."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import asdict

from farm.cli.common import PATH, target_filter, with_farm
from farm.cli.output import Format, format_options, print_csv, print_json, print_text, printable
from farm.files import write_atomically
from farm.records import NO_RUN
from farm.report import changes
from farm.sweep.compare import DEFAULT_THRESHOLD, METRICS, Change, Comparison

if TYPE_CHECKING:
    from farm import Farm

_BLANK = Change("", "", "changed", None, None)  # its cells head the CSV of a diff with no changes

threshold_option = click.option(
    "--threshold",
    type=lambda text: float(str(text).removesuffix("%")),
    default=DEFAULT_THRESHOLD,
    metavar="PERCENT",
    help="A rise past this is a regression.  [default: 1]",
)


@click.command()
@click.argument("old", required=False)
@click.argument("new", required=False)
@click.option("--against", type=PATH, metavar="FILE.json", help="Compare one run with this baseline.")
@threshold_option
@target_filter
@click.option("--markdown", type=PATH, metavar="FILE", help="Also write a table for a pull request.")
@click.option("--junit", type=PATH, metavar="FILE", help="Also write JUnit XML for a CI server.")
@format_options
@with_farm()
def diff(farm: "Farm", markdown: Path | None, junit: Path | None, format: Format, **what: Any) -> None:
    """Compare two runs or two artifacts, and exit with 1 on a regression.

    One run, or by default the latest, is compared with the one before it of that name. A run is NAME (its
    latest), NAME~1 (the one before) or its number.

    \b
    Example:
      farm diff nightly~7 nightly --threshold 2 --junit diff.xml
      farm diff --against baseline.json
    """
    comparison = farm.diff(**what)
    for path, render in ((markdown, changes.markdown), (junit, changes.junit)):
        if path:
            write_atomically(path, render(comparison).encode())
    if format == "json":
        counts = {"regressions": len(comparison.regressions), "unchanged": len(comparison.unchanged)}
        print_json(asdict(comparison) | counts)
    elif format == "csv":
        print_csv([dict(_cells(change)) for change in comparison.changes], [*dict(_cells(_BLANK))])
    else:
        _show(comparison)
        if what["against"] and comparison.regressions:
            accept = shlex.join(["farm", "baseline", comparison.new, "-o", comparison.old])
            click.echo(f"To accept these, commit the file that this writes: {printable(accept)}")
    if comparison.regressions:
        click.get_current_context().exit(1)


@click.command()
@click.argument("run", required=False)
@click.option("-o", "--output", type=PATH, metavar="FILE.json", help="With none, the baseline is printed.")
@with_farm()
def baseline(farm: "Farm", run: str | None, output: Path | None) -> None:
    """Write the figures of a run, by default the latest, as a file to commit.

    `farm diff --against` that file then fails on a regression, with no need of a history.

    \b
    Example:
      farm baseline nightly -o baseline.json
    """
    written = farm.baseline(run, output=output)
    if output:
        print_text(f"Wrote {len(written.results)} results to {output}.")
    else:
        click.echo(written.encode(), nl=False)
    for each in written.results:
        if each.status != "ok":
            print_text(
                f"It accepts that {each.model} has no build on {each.target} ({each.status}).", err=True
            )


def _show(comparison: Comparison) -> None:
    """Print a comparison. Targets on which a model changed in the same way share a paragraph."""
    print_text(changes.summary(comparison))
    alike = defaultdict(list)
    for change in comparison.changes if comparison.old != NO_RUN else ():
        cause = changes.cause(change)
        verdict = f"{change.verdict} ({cause})" if cause else change.verdict
        lines = (*changes.effects(change), *map(changes.culprit_line, change.layers))
        alike[change.model, verdict, lines].append(change.target)
    for (model, verdict, lines), targets in alike.items():
        print_text(f"{model} on {', '.join(targets)}: {verdict}")
        if lines:
            print_text("\n".join(lines), indent="  ")


def _cells(change: Change) -> Iterator[tuple[str, object]]:
    yield from (("model", change.model), ("target", change.target), ("verdict", change.verdict))
    yield "causes", " ".join(change.causes)
    for field in ("status", "artifact", "cycles_by", *METRICS):
        yield f"old_{field}", getattr(change.old, field, None)
        yield f"new_{field}", getattr(change.new, field, None)
    yield "layers", "; ".join(map(changes.culprit_line, change.layers))
