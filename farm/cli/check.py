"""farm check and farm verify."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from farm.cli.build import int_io_option, vela_options
from farm.cli.common import PATH, complete_target, target_options, with_farm
from farm.cli.output import Column, Format, format_options, json_option, print_json, print_rows, print_text
from farm.model_files import model_name
from farm.report.wording import PLACES, some
from farm.spec.build import Placement
from farm.spec.partition import Partition
from farm.spec.verdict import VerifyOptions
from farm.targets import NamedTarget

if TYPE_CHECKING:
    from farm import Farm

_DEFAULTS = VerifyOptions()
_MOST_LISTED = 12
_OFF_THE_CPU = {
    "rewritten": "Rewritten for the NPU",
    "folded": "Folded away",
    "npu": "On the NPU as they are",
}


def _position(placement: Placement) -> str:
    return f"{placement.subgraph}.{placement.index}" if placement.subgraph else str(placement.index)


_COLUMNS = (
    Column("#", _position, right=True),
    Column("operator", "operator"),
    Column("runs on", lambda placement: PLACES[placement.where]),
    Column("segment", "segment"),
    Column("rule", lambda placement: placement.rule or ""),
)


@click.command()
@click.argument("model", type=PATH)
@target_options
@int_io_option
@click.option("--all", "list_all", is_flag=True, help="Also list every operator.")
@format_options
@vela_options
@with_farm(runs_jobs=True, warm_up="check")
def check(
    farm: "Farm", model: Path, targets: list[NamedTarget], list_all: bool, format: Format, **request: Any
) -> None:
    """Show where each operator of a model runs, and why.

    For each that stays on the CPU, this gives Vela's reason and what could be changed.

    \b
    Example:
      farm check detector.tflite -t ethos-u55-128
    """
    if len(targets) > 1:
        raise click.UsageError("Check one target at a time.")
    partition = farm.check(model, targets[0], **request)
    if format == "json":
        print_json({"model": model_name(model), "target": targets[0].name} | _as_json(partition))
        return
    if format == "table":
        _explain(partition)
    if format == "csv" or list_all:
        print_rows(partition.placements, _COLUMNS, format, fields=Placement.__struct_fields__)
    else:
        print_text("For a row on each operator, add --all.")


def _as_json(partition: Partition) -> dict[str, object]:
    segments = [
        {"index": each.index, "where": each.where, "operators": len(each.operators)}
        for each in partition.segments
    ]
    counts = {"status": "ok", "npu_ops": partition.npu_ops, "cpu_ops": partition.cpu_ops}
    return counts | {"operators": partition.placements, "segments": segments, "notes": partition.notes}


def _explain(partition: Partition) -> None:
    """What is not plain NPU work, with alike operators together, and then counts of the rest."""
    print_text(f"Operators: {partition.npu_ops} on the NPU, {partition.cpu_ops} on the CPU.")
    alike: dict[tuple[str | None, ...], list[str]] = {}
    for each in partition.placements:
        if each.where == "cpu":
            alike.setdefault((each.operator, each.reason, each.advice), []).append(_position(each))
    for (operator, *sentences), positions in alike.items():
        click.echo()
        print_text(f"{operator} ({some(positions, _MOST_LISTED)}) is on the CPU:")
        print_text("\n".join(filter(None, sentences)), indent="  ")
    click.echo()
    for where, heading in _OFF_THE_CPU.items():
        counts = Counter(
            each.operator + (f" ({each.rule}{', within one step' * bool(each.reason)})" if each.rule else "")
            for each in partition.placements
            if each.where == where
        )
        if counts:
            print_text(f"{heading}: {', '.join(f'{count} {name}' for name, count in counts.most_common())}.")
    order = [f"{segment.where.upper()} ({len(segment.operators)})" for segment in partition.segments]
    print_text(f"Segments in running order, with their operators: {some(order, _MOST_LISTED)}.")
    for note in partition.notes:
        print_text(note)


@click.command()
@click.argument("file", type=PATH)
@click.option(
    "--model",
    type=PATH,
    metavar="MODEL",
    help="The source, or a folder of .tosa files. An artifact's id needs none.",
)
@click.option(
    "-t",
    "--target",
    "--accelerator-config",
    "target",
    metavar="TARGET",
    shell_complete=complete_target,
    help="Also check that the file is built for this accelerator.",
)
@click.option(
    "--input", "inputs", type=PATH, multiple=True, metavar="FILE", help="Your samples: .npy or .npz."
)
@click.option(
    "--random-inputs",
    type=click.IntRange(0, 1000),
    default=_DEFAULTS.random_inputs,
    metavar="N",
    help=f"Run beside three extreme inputs.  [default: {_DEFAULTS.random_inputs}]",
)
@click.option("--seed", type=click.IntRange(0, 2**32), default=_DEFAULTS.seed, metavar="N", help="For those.")
@json_option
@with_farm(runs_jobs=True, warm_up="verify")
def verify(farm: "Farm", as_json: bool, **request: Any) -> None:
    """Check a compiled file, or a stored artifact, against its source model.

    The file may come from plain Vela. Its commands are checked for hazards, then simulated and compared with
    the reference kernels, layer by layer. A mismatch exits with 1.

    A .pte is compared with the TOSA graphs of its delegates.

    \b
    Example:
      farm verify kws_vela.tflite --model kws.tflite
    """
    verdict = farm.verify(**request)
    result = "fail" if verdict.failed else "pass" if verdict.passed else "skipped"
    if as_json:
        print_json({"result": result} | msgspec.structs.asdict(verdict))
    else:
        for name, found in (("Hazards", verdict.hazards), ("Reference", verdict.reference)):
            print_text(f"{name}: {found.result}")
            print_text(found.reason, indent="  ")
        endings = {
            "pass": "Verified in simulation.",
            "fail": "Do not use this file.",
            "skipped": "Not verified.",
        }
        print_text(endings[result])
    click.get_current_context().exit(int(verdict.failed))
