"""For `farm build`: the quickest of Vela's schedules that is within the limits."""

from collections.abc import Iterator

from farm.spec.options import VelaOptions
from workers.npu.rounding import round_down
from workers.pipeline.formats.tflite.write import ALIGNMENT
from workers.pipeline.legalize.prepare import Prepared, VelaBuild, compile_prepared
from workers.pipeline.tune.budget import Budget
from workers.pipeline.tune.estimate import estimate_vela_build
from workers.pipeline.tune.limits import no_fit, shortfall, sram_excess
from workers.pipeline.vela.options import VelaSearch
from workers.pipeline.vela.regor import RegorError, cache_limit

_MOST_RETREATS = 4  # each costs a compile; a size that Regor has missed this often it will not meet

_Attempt = tuple[VelaOptions, VelaBuild]


def squeeze(prepared: Prepared, vela: VelaOptions, first: VelaBuild, budget: Budget) -> _Attempt:
    """`first` is the build with the options `vela`, and is over a limit. Raises `NoFitError` if all are."""
    target, limits, reserve = budget.target, budget.limits, budget.reserve
    search = VelaSearch(target, vela, first.footprint)

    def attempts(*options: VelaOptions) -> Iterator[_Attempt]:
        for each in options:
            try:
                yield each, first if each == vela else compile_prepared(prepared, target, each)
            except RegorError:
                continue  # it has no schedule for these options

    def retreats() -> Iterator[_Attempt]:
        """Regor may exceed the size that it is given, so ask each time for as much less as it went over."""
        size, latest = min(search.used, cache_limit(target, vela)), first
        for _ in range(_MOST_RETREATS if vela.optimise != "Size" else 0):
            excess = sram_excess(latest.footprint, reserve, limits)
            if excess == 0 or size == 0:
                break
            size = round_down(max(size - excess, 0), ALIGNMENT)
            for options, latest in attempts(search.within(size)):
                yield options, latest
        yield from attempts(search.smallest(None))

    def miss(attempt: _Attempt) -> int:
        return shortfall(attempt[1].footprint, reserve, limits)

    tried = [(vela, first)]
    for more in (retreats(), attempts(*search.last_resorts(None, limits.flash is not None))):
        tried += more
        if fitting := [each for each in tried if miss(each) == 0]:
            return min(fitting, key=lambda each: estimate_vela_build(each[1], prepared, target).cycles)
    _, nearest = min(tried, key=miss)
    raise no_fit(nearest.image, nearest.layers, target, limits, "`farm tune` can usually go lower.")
