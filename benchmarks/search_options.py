"""What each number of SearchOptions is worth: tunes with it halved and doubled, over tunes with the default.

    python -m benchmarks.search_options MODEL.tflite... [--target ethos-u55-128] [--option NAME]...

The columns are geometric means of the least memory, of the estimated cycles at the sizes one and two thirds
along the default's front, and of the search's CPU time. Below 1 is better than the default.
"""

import time
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
from msgspec.structs import asdict, replace

from tests.support.tuning import Tuner
from workers.pipeline.cascade.options import DEFAULT_SEARCH, SearchOptions

NUMBERS = [name for name, value in asdict(DEFAULT_SEARCH).items() if isinstance(value, int | float)]
_RATIOS = {"reencoding_margin", "threshold_spacing", "weight_headroom", "worth_more_memory"}  # all above 1


def scaled(name: str, factor: float) -> SearchOptions:
    value, origin = getattr(DEFAULT_SEARCH, name), int(name in _RATIOS)
    return replace(DEFAULT_SEARCH, **{name: type(value)(origin + (value - origin) * factor)})


def figures(tuner: Tuner, budgets: Sequence[int]) -> list[float]:
    start = time.process_time()
    least = min(each.score.footprint.arena_bytes for each in tuner.candidates("sram"))
    seconds = time.process_time() - start
    cycles = [min(each.score.cycles for each in tuner.candidates(sram=budget)) for budget in budgets]
    return [least, *cycles, seconds]


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--target", default="ethos-u55-128")
@click.option("--option", "names", multiple=True, default=NUMBERS, type=click.Choice(NUMBERS))
def main(models: Sequence[Path], target: str, names: Sequence[str]) -> None:
    sources = [model.read_bytes() for model in models]
    fronts = (Tuner(source, target).front.points for source in sources)
    budgets = [[points[len(points) * third // 3].fast_bytes for third in (1, 2)] for points in fronts]

    def measured(options: SearchOptions) -> np.ndarray:
        tuners = (Tuner(source, target, options=options) for source in sources)
        return np.log(list(map(figures, tuners, budgets))).mean(axis=0)

    default = measured(DEFAULT_SEARCH)
    click.echo(f"{'':26}" + "".join(f"{each:>8}" for each in ("halved", "", "", "", "doubled")))
    click.echo(f"{'':26}" + "".join(f"{each:>8}" for each in ("memory", "cycles", "cycles", "time") * 2))
    for name in names:
        ratios = np.exp([measured(scaled(name, factor)) - default for factor in (0.5, 2)])
        click.echo(f"{name:26}" + "".join(f"{each:8.3f}" for each in ratios.ravel()))


if __name__ == "__main__":
    main()
