"""Which builds are worth making for one request: some of Vela's options, and a few of our proposals."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from farm.spec.build import Footprint
from farm.spec.options import Goal, Limits, VelaOptions
from workers.pipeline.cascade.front import Point
from workers.pipeline.cascade.options import DEFAULT_SEARCH, SearchOptions
from workers.pipeline.cascade.residency import Room
from workers.pipeline.tune.budget import Budget
from workers.pipeline.vela.options import STOCK_OPTIONS, VelaSearch

_SPARES = 6  # twice the finalists, since some come out as the same file, or too large


class Order(NamedTuple):
    """The proposals that are worth generating for one budget, of which one becomes a candidate."""

    proposals: tuple[int, ...]  # of which the quickest is taken
    capacities: tuple[int, ...]  # of fast memory, to try prefetching with
    room: Room | None = None  # instead of those, if weights may stay


def vela_options(budget: Budget, default: Footprint, thorough: bool) -> list[VelaOptions]:
    """Vela's options to try besides its default and Size builds. `default` is the former's footprint."""
    search = VelaSearch(budget.target, VelaOptions(), default)
    allowed = budget.fast_bytes(default.flash_bytes)
    size = allowed if allowed is not None and allowed < search.used else None
    options = [search.within(size), *search.unchained(size)]
    if budget.target.has_dedicated_cache:
        options.append(search.smallest(size))
    has_flash_limit = budget.limits.flash is not None
    if thorough or has_flash_limit:
        options += search.wider(size) + search.last_resorts(size, has_flash_limit)
    return [each for each in dict.fromkeys(options) if each not in STOCK_OPTIONS]


def orders(
    points: Sequence[Point],
    budget: Budget,
    goal: Goal,
    constant_bytes: int,
    options: SearchOptions = DEFAULT_SEARCH,
) -> list[Order]:
    """The orders worth making. If no point fits they are for the nearest, to tell the user how near it came.

    A stream's length is known only once it is emitted, so the choice is made for short, usual and long ones.
    """
    if len(rewrites := dict.fromkeys(point.rewrite for point in points)) > 1:
        # An order holds the proposals of one Program.
        groups = ([point for point in points if point.rewrite == each] for each in rewrites)
        return [order for group in groups for order in orders(group, budget, goal, constant_bytes, options)]
    found = [
        order
        for kernel_bytes in options.stream_bytes_per_kernel
        for order in _orders(
            points,
            budget,
            goal,
            {each: constant_bytes + each.kernels * kernel_bytes for each in points},
            options,
        )
    ]
    if not found:
        nearest = [points[0]]
        if budget.limits.flash is not None:
            nearest.append(min(points, key=lambda point: point.kernels))
        found = [Order((point.proposal,), (point.fast_bytes,)) for point in nearest]
    streams_in_sram = budget.target.is_sram(budget.target.const_port)
    if goal == "cycles" and (budget.limits.sram is not None or budget.most) and streams_in_sram:
        # They count towards the limit, and all of those above may come out too long.
        found += orders(points, budget._replace(limits=Limits(), most=None), "sram", constant_bytes, options)
    if goal == "sram" and budget.limits.cycles is not None:
        unhurried = budget._replace(limits=replace(budget.limits, cycles=None))
        for margin in options.cycle_margins:
            if quick := [point for point in points if point.cycles <= budget.limits.cycles * margin]:
                whole = [replace(point, least_fast_bytes=point.fast_bytes) for point in quick]
                found += orders(whole, unhurried, "sram", constant_bytes, options)
        found += orders(points, unhurried, "cycles", constant_bytes, options)
    return list(dict.fromkeys(found))


def spare_orders(points: Sequence[Point], budget: Budget, goal: Goal, constant_bytes: int) -> list[Order]:
    """The next best points that fit, for a device to judge: `orders` trusts the estimates, and makes few."""
    room = budget.fast_bytes(constant_bytes)
    fitting = [point for point in points if _within(point.fast_bytes, room)]
    fitting.sort(key=lambda point: (point.arena_bytes if goal == "sram" else 0, point.cycles))
    return [Order((point.proposal,), (point.fast_bytes,)) for point in fitting[:_SPARES]]


def _orders(
    points: Sequence[Point], budget: Budget, goal: Goal, flash: dict[Point, int], options: SearchOptions
) -> list[Order]:
    room = {point: budget.fast_bytes(flash[point]) for point in points}
    fitting = [
        point
        for point in points
        if _within(point.least_fast_bytes, room[point])
        and _within(flash[point], budget.limits.flash)
        and not (
            budget.most and budget.target.has_dedicated_cache and point.arena_bytes > budget.most.arena_bytes
        )
    ]
    if not fitting:
        return []
    inside = [point for point in fitting if _within(point.fast_bytes, room[point])]
    if goal == "sram":
        counts_flash = budget.target.is_sram(budget.target.const_port)
        best = min(
            fitting,
            key=lambda point: (
                point.arena_bytes + flash[point] * counts_flash,
                point.cycles,
                point.fast_bytes,
            ),
        )
        return [Order((best.proposal,), (best.fast_bytes if best in inside else best.least_fast_bytes,))]

    fewest = min((point.cycles for point in inside), default=float("inf"))
    chosen = [point for point in inside if point.cycles <= fewest * options.worth_more_memory][:1]
    if all(point.cycles * options.worth_more_memory >= fewest for point in points):
        return [Order((chosen[0].proposal,), (chosen[0].fast_bytes,))]
    # More memory helps, so the best point and those on both sides of it are tried with all that there is.
    found = [Order((point.proposal,), (point.fast_bytes, room[point] or 0)) for point in chosen]
    others = {point.proposal: point for point in sorted(fitting, key=lambda each: each.cycles)}
    for point in chosen:
        del others[point.proposal]
    count = max(1, min(options.most_rivals, options.rival_kernels // fitting[0].kernels))
    if rivals := list(others.values())[:count]:
        limit = min(room[point] or 0 for point in rivals)
        found.append(Order(tuple(point.proposal for point in rivals), (limit,)))
    return found


def _within(size: int, limit: int | None) -> bool:
    return limit is None or size <= limit
