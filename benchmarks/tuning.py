"""Tuned builds beside stock Vela's. Both are judged by the stream cost model, so all cycles are estimates.

    python -m benchmarks.tuning compare ZOO/models [--target ethos-u55-128] [--every-model]
    python -m benchmarks.tuning survey FOLDER... [--target ethos-u55-128]
    python -m benchmarks.tuning timing MODEL.tflite...

`compare` takes the models marked as the tuning set in the models.csv beside the folder, or else all of them.
"""

import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.commands import FARM, compile_sources, scratch, usage_of
from benchmarks.zoo import zoo_models
from farm import Farm
from farm.records import Result
from farm.spec.build import FrontPoint
from farm.spec.options import VelaOptions
from farm.spec.target import Target
from farm.targets import named_target
from workers.pipeline.repair.settle import settle
from workers.pipeline.tune.candidates import Score, vela_candidate

FAMILIES = ("ethos-u55-128", "ethos-u65-256", "ethos-u85-256")
CACHES = (64 << 10, 384 << 10)
_AMPLE = 1 << 32  # in place of a board's own limit


class Contest(NamedTuple):
    """A request, and the build of Vela's that it has to beat."""

    title: str
    stock: Score
    sram: int | None  # None asks for the least memory


class Gain(NamedTuple):
    tuned: float
    own: float  # of the best build that we scheduled ourselves, whether or not it was chosen


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--target", "name", default=FAMILIES[0])
@click.option("--every-model", is_flag=True)
def compare(folder: Path, name: str, every_model: bool) -> None:
    listed = not every_model and (folder.parent / "models.csv").exists()
    models = zoo_models(folder, tuning_set="yes") if listed else sorted(folder.glob("*.tflite"))
    target = named_target(name).target
    rows: dict[str, list[tuple[str, Gain]]] = {}
    with scratch() as store, Farm(f"sqlite:///{store}/farm.db", "") as farm:
        farm.tune(models, name, goal="sram", sram=_AMPLE, reserve=0)
        for model in models:
            for contest in _contests(model, target):
                goal = "cycles" if contest.sram else "sram"
                (result,) = farm.tune(model, name, goal=goal, sram=contest.sram or _AMPLE, reserve=0)
                rows.setdefault(contest.title, []).append(_row(result, contest, target))
    for title, lines in rows.items():
        click.echo(f"\n{title}, on {name}")
        click.echo(
            f"{'':30}{'Vela':>12}{'tuned':>12}  gain   own    by  {'SRAM':>10}  cycles  flash (of Vela's)"
        )
        click.echo("\n".join(line for line, _ in lines))
        tuned, own = (
            statistics.geometric_mean(column) for column in zip(*(gain for _, gain in lines), strict=True)
        )
        worse = sum(gain.tuned < 1 for _, gain in lines)
        click.echo(f"{'geometric mean':54}{tuned:6.3f}{own:6.3f}  worse than Vela: {worse}")


def _contests(model: Path, target: Target) -> Iterator[Contest]:
    prepared = settle(model.read_bytes(), target, VelaOptions()).prepared
    size = vela_candidate(prepared, target, VelaOptions(optimise="Size")).score
    if target.has_dedicated_cache:
        yield Contest("Least arena, against --optimise Size", size, None)
        for cache in CACHES:
            stock = vela_candidate(prepared, target, VelaOptions(arena_cache_size=cache)).score
            yield Contest(f"Cycles with a cache of {cache >> 10} KiB", stock, cache)
        return
    default = vela_candidate(prepared, target, VelaOptions()).score
    yield Contest("Least SRAM, against --optimise Size", size, None)
    yield Contest("Cycles in the SRAM of Vela's Size build", size, size.footprint.sram_bytes)
    yield Contest("Cycles in the SRAM of Vela's default build", default, default.footprint.sram_bytes)


def _row(result: Result, contest: Contest, target: Target) -> tuple[str, Gain]:
    _require_checked(result)
    assert result.cycles and result.flash_bytes and result.sram_bytes is not None
    stock, ours = contest.stock, [point for point in result.front if point.scheduled_by == "farm"]

    def measure(build: Result | FrontPoint) -> int:
        memory = build.arena_bytes if target.has_dedicated_cache else build.sram_bytes
        return (build.cycles if contest.sram else memory) or 0

    theirs = measure(
        FrontPoint(stock.footprint.sram_bytes, stock.footprint.arena_bytes, stock.cycles, "vela")
    )
    fitting = [measure(point) for point in ours if point.sram_bytes <= (contest.sram or _AMPLE)]
    own = measure(result) if result.scheduled_by == "farm" else min(fitting, default=theirs)
    gain = Gain(theirs / measure(result), theirs / own)
    costs = f"{result.cycles / stock.cycles:8.2f}{result.flash_bytes / stock.footprint.flash_bytes:7.2f}"
    figures = f"{theirs:12,}{measure(result):12,}{gain.tuned:6.2f}{gain.own:6.2f}"
    return f"{result.model:30}{figures}  {result.scheduled_by}  {result.sram_bytes:10,}{costs}", gain


def _require_checked(result: Result) -> None:
    checks = result.checks
    if not checks or not checks.hazards.result == checks.schedule.result == "pass":
        raise click.ClickException(f"{result.model} on {result.target}: {result.error or checks}")


@main.command()
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--target", "names", multiple=True, default=FAMILIES)
def survey(folders: Sequence[Path], names: Sequence[str]) -> None:
    """Tune every model with no limit, and count who scheduled it, and why."""
    with scratch() as store, Farm(f"sqlite:///{store}/farm.db", "") as farm:
        for name in names:
            outcomes: dict[str, list[str]] = {}
            for result in farm.tune(list(folders), name):
                outcomes.setdefault(_outcome(result), []).append(result.model)
            for outcome, count in Counter({key: len(each) for key, each in outcomes.items()}).most_common():
                click.echo(
                    f"{name}: {count} {outcome}" + (f" ({', '.join(outcomes[outcome])})" if count < 9 else "")
                )


def _outcome(result: Result) -> str:
    if not result.checks:
        return f"{result.status}: {result.error}"
    unchecked = [
        each.reason for each in (result.checks.hazards, result.checks.schedule) if each.result != "pass"
    ]
    remarks = unchecked + [note for note in result.notes if "withheld" in note]
    if result.scheduled_by == "farm":
        return " ".join(["scheduled by us", *remarks])
    why = result.notes[-1].partition("is kept: ")[2]
    return " ".join(["kept Vela's:", why.rpartition(" bytes, ")[2], *remarks])


@main.command()
@click.argument(
    "models", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
def timing(models: Sequence[Path]) -> None:
    """The whole `farm tune` command, from an empty store. Memory is that of the largest process."""
    compile_sources()
    for model in models:
        with scratch() as folder:
            start = time.perf_counter()
            usage = usage_of([FARM, "tune", str(model.absolute()), "-t", FAMILIES[0]], folder)
            seconds = time.perf_counter() - start
            figures = f"{seconds:.1f} s, {usage.ru_maxrss >> 10} MiB" if usage else "failed"
            click.echo(f"{model.stem}: {figures}")


if __name__ == "__main__":
    main()
