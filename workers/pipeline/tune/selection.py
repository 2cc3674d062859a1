"""Ranking the candidates of a tune."""

from collections.abc import Sequence

from farm.spec.build import FrontPoint, Rival
from farm.spec.options import Goal
from workers.pipeline.cascade.front import Point
from workers.pipeline.tune.budget import Budget
from workers.pipeline.tune.candidates import Score
from workers.pipeline.tune.limits import fits, shortfall

LEAST_GAIN = 0.02  # a smaller gain in cycles is within the cost model's own uncertainty


def ranking(scores: Sequence[Score], budget: Budget, goal: Goal) -> list[int]:
    """The positions of those that fit, best first. All run the same operators on the CPU."""
    fitting = [
        index
        for index, score in enumerate(scores)
        if fits(score.footprint, budget.reserve, budget.limits)
        and budget.is_no_larger(score.footprint)
        and budget.is_quick_enough(score.cycles)
    ]

    def merit(index: int) -> tuple[int, int, int]:
        footprint, cycles = scores[index].footprint, scores[index].cycles
        memory, cache = budget.memory(footprint), footprint.fast_scratch_bytes
        return (memory, cycles, cache) if goal == "sram" else (cycles, memory, cache)

    fitting.sort(key=merit)
    vela = next((index for index in fitting if scores[index].scheduled_by == "vela"), None)
    if vela is None:
        return fitting
    smaller = [index for index in fitting if goal == "sram" and merit(index)[0] < merit(vela)[0]]
    ahead = [
        index
        for index in fitting[: fitting.index(vela)]
        if index in smaller or is_surely_quicker(scores[index], scores[vela])
    ]
    return list(dict.fromkeys([*ahead, vela, *fitting]))


def is_surely_quicker(score: Score, other: Score) -> bool:
    at_extremes = all(
        own < theirs for own, theirs in zip(score.cycles_range, other.cycles_range, strict=True)
    )
    return at_extremes and score.cycles <= other.cycles * (1 - LEAST_GAIN)


def why_vela_won(winner: Score, ours: Sequence[Score], budget: Budget, goal: Goal) -> str:
    order = ranking(ours, budget, goal)
    if not order:
        return "none of ours is within the limits"
    best = ours[order[0]]
    figures = f"our best takes {best.cycles:,} cycles in {budget.memory(best.footprint):,} bytes"
    if goal == "cycles" and best.cycles < winner.cycles:
        return f"{figures}, a gain within the cost model's uncertainty"
    return f"{figures}, which is no better"


def rival_of(winner: Score, scores: Sequence[Score], budget: Budget, goal: Goal) -> Rival | None:
    """What the request would have got from Vela alone, if that can be compared with the winner."""
    velas = [each for each in scores if (each.scheduled_by, each.cycles_by) == ("vela", winner.cycles_by)]
    if not velas:
        return None
    order = ranking(velas, budget, goal)
    nearest = min(velas, key=lambda each: shortfall(each.footprint, budget.reserve, budget.limits))
    return as_rival(velas[order[0]] if order else nearest, is_within_limits=bool(order))


def as_rival(score: Score, is_within_limits: bool = True) -> Rival:
    sizes = score.footprint.sram_bytes, score.footprint.arena_bytes, score.footprint.flash_bytes
    return Rival(score.label, score.cycles, *sizes, is_within_limits, score.printed_cycles)


def front_of(
    points: Sequence[Point], scores: Sequence[Score], budget: Budget, flash_bytes: int
) -> tuple[FrontPoint, ...]:
    """Those of our points that nothing of ours beats, and all of Vela's. Constants count as `flash_bytes`."""
    target = budget.target
    constants = flash_bytes * target.is_sram(target.const_port)
    built = [
        FrontPoint(
            each.footprint.sram_bytes, each.footprint.arena_bytes, each.cycles, each.scheduled_by, each.label
        )
        for each in scores
    ]
    ours = [
        FrontPoint(
            point.fast_bytes * target.is_sram(target.cache_port) + constants,
            point.arena_bytes,
            point.cycles,
            "farm",
        )
        for point in points
    ] + [point for point in built if point.scheduled_by == "farm"]
    best: list[FrontPoint] = []
    for point in sorted(ours, key=lambda each: (each.sram_bytes, each.cycles, each.arena_bytes)):
        if not any(each.cycles <= point.cycles and each.arena_bytes <= point.arena_bytes for each in best):
            best.append(point)
    vela = {(each.sram_bytes, each.cycles): each for each in reversed(built) if each.scheduled_by == "vela"}
    return (*best, *(vela[key] for key in sorted(vela)))
