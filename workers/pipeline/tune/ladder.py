"""The builds that compete in every tune of a model, whatever its limit on SRAM.

A larger limit only admits more of them, so it never gives more cycles.
"""

from collections.abc import Sequence

from farm.spec.build import Footprint
from farm.spec.options import Limits, VelaOptions
from farm.spec.target import Target
from workers.pipeline.cascade.front import Point
from workers.pipeline.cascade.options import DEFAULT_SEARCH
from workers.pipeline.tune.budget import Budget
from workers.pipeline.tune.lowering import Lowered
from workers.pipeline.tune.shortlist import Order, orders, vela_options
from workers.pipeline.vela.options import VelaSearch, has_many_options


def ladder(
    points: Sequence[Point], lowered: Lowered, target: Target, flash: int | None, stock: Sequence[Footprint]
) -> list[Order]:
    """The smallest, the points that earn their memory, and the best in the SRAM of each of Vela's `stock`.

    Firmware is often sized for those builds, so they get a search that uses every byte.
    """
    free = Budget(target, Limits(flash=flash), 0)
    found = orders(points, free, "sram", lowered.constant_bytes)
    found += (Order((each.proposal,), (each.fast_bytes,)) for each in _rungs(points, free))
    is_long = min(each.kernels for each in points) > DEFAULT_SEARCH.long_program
    for footprint in () if is_long else stock:
        within = Budget(target, Limits(footprint.sram_bytes, flash=flash), 0)
        if lowered.original:
            within = free._replace(most=footprint)
        found += orders(points, within, "cycles", lowered.constant_bytes)
    return list(dict.fromkeys(found))


def vela_ladder(
    target: Target, flash: int | None, stock: Sequence[Footprint], is_contested: bool
) -> list[VelaOptions]:
    """Vela's options for the SRAM of its `stock` builds, the default first, and for the usual caches.

    Each costs a compile, so the sizes in between are tried only where Vela has won somewhere.
    """
    search, thorough = VelaSearch(target, VelaOptions(), stock[0]), is_contested and has_many_options(target)
    found = [
        options
        for each in stock
        for options in vela_options(
            Budget(target, Limits(each.sram_bytes, flash=flash), 0), stock[0], thorough
        )
    ]
    if target.has_dedicated_cache:
        found += (search.within(size) for size in (0, *DEFAULT_SEARCH.usual_caches) if size < search.used)
    if is_contested:
        found += search.smaller(None)[1:]
    return list(dict.fromkeys(found))


def _rungs(points: Sequence[Point], budget: Budget) -> list[Point]:
    """Each is clearly quicker than all smaller ones. Under a limit on flash, a shorter stream counts too."""
    target, options = budget.target, DEFAULT_SEARCH
    kernel_bytes = options.stream_bytes_per_kernel[1] * target.is_sram(target.const_port)
    rungs: list[Point] = []
    for point in sorted(
        points, key=lambda each: (each.fast_bytes + each.kernels * kernel_bytes, each.cycles)
    ):
        if not any(
            each.cycles <= point.cycles * options.worth_more_memory
            and (budget.limits.flash is None or each.kernels <= point.kernels)
            for each in rungs
        ):
            rungs.append(point)
    return rungs
