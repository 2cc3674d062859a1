"""Which builds are worth making for one request: some of Vela's options, and a few of our proposals."""

from collections.abc import Sequence
from typing import NamedTuple

from farm.spec.build import Footprint
from farm.spec.options import Goal, VelaOptions
from workers.pipeline.lower.lift import ALIGNMENT
from workers.pipeline.tune.budget import Budget
from workers.pipeline.tune.front import Point

STOCK_OPTIONS = (VelaOptions(), VelaOptions(optimise="Size"))
# Vela overshoots sizes that it could meet, and is sometimes quicker with less, so a range is tried.
_SHARES = (1.0, 0.95, 0.85, 0.7, 0.5, 0.3)
_FEATURES = ("Cascading", "WeightBuffering", "ReuseIFM")
_U85_FEATURES = ("Grouping", "FWD", "Sparsity", "FMStaging")
_KERNEL_BYTES = (40, 100, 200)  # of commands: at least, typically and at most
_WORTH_MORE_MEMORY = 1.005  # the least gain in cycles for which a larger point is preferred


class Order(NamedTuple):
    """For the code generator."""

    proposal: int
    capacity: int


def vela_options(budget: Budget, default: Footprint, thorough: bool) -> list[VelaOptions]:
    """Beyond the stock two. `default` is that of Vela's default build."""
    used = default.fast_scratch_bytes if budget.target.has_dedicated_cache else default.arena_bytes
    allowed = budget.fast_bytes(default.flash_bytes)
    limit = allowed if allowed is not None and allowed < used else None
    options = [VelaOptions(arena_cache_size=limit)]
    if budget.target.has_dedicated_cache:
        options.append(VelaOptions(optimise="Size", arena_cache_size=limit))
    if thorough or budget.limits.flash is not None:
        size = used if limit is None else limit
        options += [
            VelaOptions(arena_cache_size=int(size * share) // ALIGNMENT * ALIGNMENT) for share in _SHARES
        ]
        features = _FEATURES + (_U85_FEATURES if budget.target.family == "u85" else ())
        options += [VelaOptions(arena_cache_size=limit, disabled_features=(each,)) for each in features]
        options.append(VelaOptions(optimise="Size", arena_cache_size=limit, tensor_allocator="Greedy"))
    return [each for each in dict.fromkeys(options) if each not in STOCK_OPTIONS]


def orders(points: Sequence[Point], budget: Budget, goal: Goal, weight_bytes: int) -> list[Order]:
    """If no point fits, the smallest, so that the user learns how near it came."""
    found: list[Order] = []
    for kernel_bytes in _KERNEL_BYTES:
        flash = {point: weight_bytes + point.kernels * kernel_bytes for point in points}
        room = {point: budget.fast_bytes(flash[point]) for point in points}
        fitting = [
            point
            for point in points
            if _within(point.least_fast_bytes, room[point]) and _within(flash[point], budget.limits.flash)
        ]
        if not fitting:
            continue
        if goal == "sram":
            in_sram = (
                budget.target.is_sram(budget.target.const_port) and not budget.target.has_dedicated_cache
            )
            chosen = [
                min(fitting, key=lambda point: (point.arena_bytes + flash[point] * in_sram, point.cycles))
            ]
        else:
            chosen = _quickest(fitting, room)
        for point in chosen:
            limit = room[point]
            spare = goal == "cycles" and limit is not None and any(each.fast_bytes > limit for each in points)
            found.append(
                Order(
                    point.proposal,
                    limit if limit is not None and (spare or point.fast_bytes > limit) else point.fast_bytes,
                )
            )
    if not found:
        over_flash = not _within(weight_bytes + points[0].kernels * _KERNEL_BYTES[-1], budget.limits.flash)
        nearest = [points[0], *([min(points, key=lambda point: point.kernels)] if over_flash else [])]
        found = [Order(point.proposal, point.fast_bytes) for point in nearest]
    return list(dict.fromkeys(found))


def _within(size: int, limit: int | None) -> bool:
    return limit is None or size <= limit


def _quickest(fitting: list[Point], room: dict[Point, int | None]) -> list[Point]:
    """The best that was tried within the room, and the nearest that were tried with more or with less."""
    inside = [point for point in fitting if _within(point.fast_bytes, room[point])]
    fewest = min((point.cycles for point in inside), default=0)
    best = [point for point in inside if point.cycles <= fewest * _WORTH_MORE_MEMORY][:1]
    beyond = [point for point in fitting if point not in inside and (not inside or point.cycles < fewest)]
    if all(limit is None for limit in room.values()):
        return best
    others = sorted(
        (point for point in inside if point.proposal != best[0].proposal), key=lambda point: point.cycles
    )
    return best + (beyond[:1] + others)[:2]
