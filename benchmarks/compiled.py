"""Tunes of files that are already compiled. All cycles are estimates, by the stream cost model.

    python -m benchmarks.compiled samples FOLDER      # .pte files, with the samples.csv that describes them
    python -m benchmarks.compiled zoo MODEL.tflite... [--target NAME]...
    python -m benchmarks.compiled files FILE...       # from any Vela, each for its own target

Each distinct file is lifted and searched once, for both goals. Each result has passed the checks of a tune.
"""

import csv
import statistics
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import click

from benchmarks.tuning import FAMILIES
from farm.spec.build import BuildFacts, Footprint
from farm.spec.errors import ModelError
from farm.spec.options import Goal, Limits, TuneOptions
from farm.spec.target import Target
from farm.targets import builtin_target
from farm.targets.lookup import target_of_file
from workers.pipeline.formats.images import read_image
from workers.pipeline.tune.budget import Budget
from workers.pipeline.tune.candidates import Score, stock_candidate
from workers.pipeline.tune.checks import Checked
from workers.pipeline.tune.compiled import own_target
from workers.pipeline.tune.in_process import InProcess
from workers.pipeline.tune.policy import Entry, tune
from workers.pipeline.vela.options import STOCK_OPTIONS
from workers.pipeline.vela.regor import run_regor
from workers.pipeline.verify.hazards import overwrites_input

_TABLE = "resnet8 resnet8_int16 ds_cnn_intio unet mobilenet_v2 mobilenet_v3_small resnet18_quarter"
_TABLE += " cpu_in_middle lstm vit_split"
_NEAR = 1.05
_paths = click.argument(
    "paths", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)


class Tunes(InProcess):
    """Serves any request from one search, and checks each candidate once."""

    def __init__(self, file: bytes, target: Target, keep_input: bool = False) -> None:
        super().__init__(file, target, TuneOptions(keep_input=keep_input))
        self._checked: dict[Entry, Checked] = {}

    def check(self, entry: Entry) -> Checked:
        if entry not in self._checked:
            self._checked[entry] = super().check(entry)
        return self._checked[entry]

    def best(self, goal: Goal, sram: int | None = None) -> BuildFacts:
        options = TuneOptions(Limits(sram, reserve=0), goal, keep_input=self._options.keep_input)
        return tune(lambda _: self, self._target, options).facts

    def memory(self, footprint: Footprint) -> int:
        return Budget(self._target, Limits(), 0).memory(footprint)

    @property
    def original(self) -> Score:
        return stock_candidate(self.lowered, self._target, STOCK_OPTIONS[0], False).score


def _for_its_own_target(path: Path) -> Tunes:
    file = path.read_bytes()
    return Tunes(file, target_of_file(own_target(read_image(file))).target)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def samples(folder: Path) -> None:
    with (folder / "samples.csv").open(newline="") as listing:
        rows = list(csv.DictReader(listing))
    click.echo(f"{'':22}{'Size scratch':>13}{'least':>10}  gain{'stock cycles':>14}{'tuned':>11}  gain")
    gains = []
    for network in _TABLE.split():
        name = f"{network}-u55-128"
        size = max(int(row["vela52_size_scratch"]) for row in rows if row["name"] == name)
        tunes = _for_its_own_target(folder / f"{name}.pte")
        least, stock = tunes.best("sram").footprint.arena_bytes, tunes.original.cycles
        cycles = tunes.best("cycles").cycles
        gains.append((size / least, stock / cycles))
        sizes = f"{size:13,}{least:10,}{size / least:6.2f}"
        click.echo(f"{network:22}{sizes}{stock:14,}{cycles:11,}{stock / cycles:6.2f}")
    worse = sum(min(each) < 1 for each in gains)
    scratch, speed = map(statistics.geometric_mean, zip(*gains, strict=True))
    click.echo(f"{'geometric mean':45}{scratch:6.3f}{speed:31.3f}  worse: {worse}")


@main.command()
@_paths
def files(paths: Sequence[Path]) -> None:
    click.echo(f"{'':50}{'memory':>10}{'least':>10}  gain{'cycles':>12}{'tuned':>12}  gain")
    for path in paths:
        try:
            tunes = _for_its_own_target(path)
            before, smallest, quickest = tunes.original, tunes.best("sram"), tunes.best("cycles")
        except ModelError as error:
            click.echo(f"{path.stem[:49]:50}{error}")
            continue
        memory, least = tunes.memory(before.footprint), tunes.memory(smallest.footprint)
        click.echo(
            f"{path.stem[:49]:50}{memory:10,}{least:10,}{memory / least:6.2f}"
            f"{before.cycles:12,}{quickest.cycles:12,}{before.cycles / quickest.cycles:6.2f}"
            f"  {tunes.lowered.refusal or ''}"
        )


@main.command()
@_paths
@click.option("--target", "names", multiple=True, default=FAMILIES)
def zoo(paths: Sequence[Path], names: Sequence[str]) -> None:
    """The memory and cycles from Vela's default and Size builds, as multiples of those from the source."""
    for name in names:
        click.echo(f"\n{name:34}default: memory  cycles    Size: memory  cycles")
        near = []
        for model in paths:
            try:
                ratios = list(_beside_the_source(model.read_bytes(), builtin_target(name)))
            except ModelError as error:
                click.echo(f"{model.stem:34}left out: {str(error)[:70]}")
                continue
            near.append(max(ratios) <= _NEAR)
            figures = "{:15.3f}{:8.3f}{:16.3f}{:8.3f}".format(*ratios)
            click.echo(f"{model.stem:34}{figures}{'' if near[-1] else '  !'}")
        click.echo(f"All four are within 5% on {sum(near)} of {len(near)} models.")


def _beside_the_source(source: bytes, target: Target) -> Iterator[float]:
    """Both get the same request: the least memory, then the fewest cycles in the SRAM of Vela's build."""
    tunes_of = lru_cache(lambda file, keep_input: Tunes(file, target, keep_input))
    lowered = tunes_of(source, False).lowered
    prepared = lowered.prepared
    if lowered.is_narrowed:
        raise ModelError("a tune of the source removes channels, which is a rewrite")
    if prepared.repairs or any(each.where in ("rewritten", "folded") for each in prepared.placements):
        raise ModelError("it needs a rewrite")
    for options in STOCK_OPTIONS:
        file = run_regor(source, target, options).file
        image = read_image(file)
        rivals = tunes_of(file, False), tunes_of(source, not overwrites_input(image))
        most = image.footprint(target).sram_bytes
        try:
            memories = [each.memory(each.best("sram", target.cache_size).footprint) for each in rivals]
            cycles = [each.best("cycles", most).cycles for each in rivals]
        except ModelError as error:  # this counts as a miss, not as a model that is left out
            click.echo(error)
            memories = cycles = [float("inf"), 1]
        yield from (memories[0] / memories[1], cycles[0] / cycles[1])


if __name__ == "__main__":
    main()
