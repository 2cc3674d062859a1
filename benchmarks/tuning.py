"""Tuned builds beside stock Vela's. Both are judged by the stream cost model, so all cycles are estimates.

    python -m benchmarks.tuning compare ZOO/models [--target NAME]... [--every-model] [--cache FOLDER]
                                        [--resident-weights]
    python -m benchmarks.tuning survey FOLDER... [--target NAME]...
    python -m benchmarks.tuning timing [MODEL.tflite]...

`compare` takes the models marked as the tuning set in the models.csv beside the folder, or else all of them.
Vela's figure is the best that any of its options gives. A target is built in, as `alif-e8` or
`ethos-u85-256+Sram_Only`, or is ACCELERATOR:SYSTEM_CONFIG:MEMORY_MODE of Vela's own configuration.
With no model, `timing` takes a generated detector of YOLOv8n's size.
"""

import os
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.commands import FARM, VELA, compile_sources, scratch, usage_of
from benchmarks.contests import Outcome, Session
from benchmarks.detector import detector
from benchmarks.zoo import zoo_models
from farm.spec.build import Checks
from farm.spec.errors import ModelError
from farm.spec.options import Limits, TuneOptions
from farm.spec.target import Target
from farm.targets import named_target, vela_target

FAMILIES = ("ethos-u55-128", "ethos-u65-256", "ethos-u85-256")
_jobs = click.option("--jobs", default=os.cpu_count(), help="Models to work on at once.")


@click.group(help=__doc__)
def main() -> None:
    pass


def _target(name: str) -> Target:
    accelerator, *sections = name.split(":")
    return (vela_target(accelerator, (), *sections) if sections else named_target(name)).target


@main.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--target", "names", multiple=True, default=FAMILIES[:1])
@click.option("--every-model", is_flag=True)
@click.option(
    "--cache", type=click.Path(exists=True, file_okay=False, path_type=Path), help="For Vela's scores."
)
@click.option("--resident-weights", is_flag=True, help="Vela may then use Sram_Only. For built-in targets.")
@_jobs
def compare(
    folder: Path,
    names: Sequence[str],
    every_model: bool,
    cache: Path | None,
    resident_weights: bool,
    jobs: int,
) -> None:
    listed = not every_model and (folder.parent / "models.csv").exists()
    models = zoo_models(folder, tuning_set="yes") if listed else sorted(folder.glob("*.tflite"))
    for name in names:
        with ProcessPoolExecutor(jobs) as pool:
            contests = partial(_resident, name) if resident_weights else partial(_outcomes, _target(name))
            outcomes = list(pool.map(partial(contests, cache), models))
        for column in zip(*outcomes, strict=True):
            click.echo(f"\n{column[0].title}, on {name}")
            click.echo(
                f"{'':30}{'Vela':>12}{'tuned':>12}  gain   own    by  {'SRAM':>10}  cycles  flash (of Vela's)"
            )
            click.echo("\n".join(map(_row, models, column)))
            tuned, own = (
                statistics.geometric_mean(each.figures[0] / each.figures[at] for each in column)
                for at in (1, 2)
            )
            worse = sum(each.figures[1] > each.figures[0] for each in column)
            click.echo(f"{'geometric mean':54}{tuned:6.3f}{own:6.3f}  worse than Vela: {worse}")


def _outcomes(target: Target, cache: Path | None, model: Path) -> list[Outcome]:
    return list(Session(model, target, cache).outcomes())


def _resident(name: str, cache: Path | None, model: Path) -> list[Outcome]:
    return [Session(model, _target(name), cache).with_resident_weights(_target(f"{name}+Sram_Only"))]


def _row(model: Path, outcome: Outcome) -> str:
    (theirs, tuned, own), vela, facts = outcome.figures, outcome.vela, outcome.tuned
    if not facts.checks.hazards.result == facts.checks.schedule.result == "pass":
        raise click.ClickException(f"{model.stem}: {facts.checks}")
    footprint = facts.footprint
    figures = f"{theirs:12,}{tuned:12,}{theirs / tuned:6.2f}{theirs / own:6.2f}"
    costs = f"{facts.cycles / vela.cycles:8.2f}{footprint.flash_bytes / vela.footprint.flash_bytes:7.2f}"
    withheld = "  (a better build was withheld)" * any("withheld" in note for note in facts.notes)
    return f"{model.stem:30}{figures}  {facts.scheduled_by}  {footprint.sram_bytes:10,}{costs}{withheld}"


@main.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--target", "names", multiple=True, default=FAMILIES)
@_jobs
def survey(paths: Sequence[Path], names: Sequence[str], jobs: int) -> None:
    """Put our smallest and our quickest schedule of each model through the three checks."""
    models = [
        model for path in paths for model in (sorted(path.glob("*.tflite")) if path.is_dir() else [path])
    ]
    targets = list(map(_target, names))
    with ProcessPoolExecutor(jobs) as pool:
        verdicts = list(pool.map(partial(_verdicts, targets), models))
    for name, column in zip(names, zip(*verdicts, strict=True), strict=True):
        for verdict, count in Counter(column).most_common():
            which = ", ".join(
                model.stem for model, each in zip(models, column, strict=True) if each == verdict
            )
            click.echo(f"{name}: {count} {verdict}" + (f" ({which})" if count < 9 else ""))


def _verdicts(targets: Sequence[Target], model: Path) -> list[str]:
    """All targets of one model in a row, so that they share the reference kernels' results."""

    def verdict(target: Target) -> str:
        try:
            session = Session(model, target)
        except ModelError as error:
            return f"refused: {error}"
        if session.lowered.refusal:
            return session.lowered.refusal
        entries = {session.our_best(TuneOptions(Limits(reserve=0), goal)) for goal in ("sram", "cycles")}
        if None in entries:
            return "have no schedule of ours within the target's memory"
        remarks = {remark for entry in entries for remark in _remarks(session.check(entry).checks)}
        return " ".join(sorted(remarks)) or "pass all three checks"

    return list(map(verdict, targets))


def _remarks(checks: Checks) -> Iterator[str]:
    for name in ("hazards", "schedule", "reference"):
        if (check := getattr(checks, name)).result != "pass":
            yield f"{name} {check.result}: {check.reason}"


@main.command()
@click.argument("models", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
def timing(models: Sequence[Path]) -> None:
    """The whole `farm tune` command from an empty store, beside `vela`. Memory is the largest process's."""
    compile_sources()
    for name, data in [(each.stem, each.read_bytes()) for each in models] or [("detector", detector())]:
        with scratch() as folder:
            (folder / "model.tflite").write_bytes(data)
            vela = [VELA, "model.tflite", "--accelerator-config", FAMILIES[0]]
            build = min(_timed(vela, folder) for _ in range(3))
            tune = _timed([FARM, "tune", "model.tflite", "-t", FAMILIES[0]], folder)
        click.echo(
            f"{name}: {tune.seconds:.1f} s, or {tune.seconds / build.seconds:.1f} of Vela's builds; "
            f"{tune.cpu_seconds:.1f} s of CPU, or {tune.cpu_seconds / build.cpu_seconds:.1f}; {tune.mib} MiB"
        )


class _Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    mib: int


def _timed(command: Sequence[str], folder: Path) -> _Timing:
    start = time.perf_counter()
    if not (usage := usage_of(command, folder)):
        raise click.ClickException(f"{' '.join(command)} failed")
    return _Timing(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10)


if __name__ == "__main__":
    main()
