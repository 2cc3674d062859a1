"""farm get and farm report."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from farm.cli.common import PATH, ranking_options, selection, with_farm
from farm.cli.diff import threshold_option
from farm.cli.output import Column, json_option, print_json, print_table, print_text
from farm.files import FORMATS

if TYPE_CHECKING:
    from farm import Farm
    from farm.api.exporting import Written

_C_COLUMNS = (
    Column("header, beside its source", lambda written: written.files[0]),
    Column("arena", "arena_size"),
    Column("fast scratch", "fast_scratch_size"),
    Column("kernels", lambda written: len(written.operators)),
)


@click.command()
@selection
@ranking_options
@click.option(
    "-f",
    "--format",
    type=click.Choice(list(FORMATS)),
    help="raw is Vela's .npz; source is the model before compiling.  [default: by -o, or the build's own]",
)
@click.option("--self-test", is_flag=True, help="Add a test input, the simulator's output and a check to C.")
@click.option(
    "-o",
    "--output",
    type=PATH,
    default="output",
    help="A folder, or a .tflite, .pte, .npz or .c file for one build.  [default: output]",
)
@json_option
@with_farm(runs_jobs=True)
def get(farm: "Farm", as_json: bool, **query: Any) -> None:
    """Write an artifact, or a run's, for firmware.

    -m and -t alone mean the latest request's build. One that has failed a check is refused.
    C has the aligned model, the arena and fast-scratch sizes, the accelerator and the operator resolver.

    \b
    Example:
      farm get 3f9a -o kws.tflite
      farm get -m kws -t himax-we2 --best --fits 256KiB
      farm get nightly -t himax-we2 --format c --self-test -o firmware
    """
    if not any(query[name] for name in ("reference", "model", "target")):
        raise click.UsageError("Name an artifact, a run, a --model or a --target.")
    written = farm.get(**query)
    if as_json:
        print_json(written)
    else:
        _show(written)
    if any(each.error for each in written):
        click.get_current_context().exit(1)


def _show(written: "Sequence[Written]") -> None:
    if in_c := [each for each in written if each.arena_size is not None]:
        print_table(in_c, _C_COLUMNS)
    for each in written:
        if each.files and each.arena_size is None:
            print_text("\n".join(each.files))
        for sentence in filter(None, (each.error, *each.notes)):
            print_text(f"{each.model} on {each.target}: {sentence}", err=True)


@click.command()
@selection
@ranking_options
@threshold_option
@click.option("-o", "--output", type=PATH, default="report.html", metavar="FILE", show_default=True)
@json_option
@with_farm()
def report(farm: "Farm", as_json: bool, **query: Any) -> None:
    """Write one HTML file that works offline, for a run (by default the latest) or an artifact.

    \b
    Example:
      farm report nightly -o nightly.html
      farm report -m kws -t himax-we2
    """
    path: Path = farm.report(**query)
    if as_json:
        print_json({"path": str(path)})
    else:
        print_text(f"Wrote {path}")
