"""Ranking the candidates of a tune."""

from collections.abc import Sequence

from farm.spec.build import FrontPoint, Rival
from farm.spec.options import Goal, Limits
from workers.pipeline.tune.budget import Budget
from workers.pipeline.tune.candidates import Score
from workers.pipeline.tune.limits import shortfall

LEAST_GAIN = 0.02  # a smaller gain in cycles is within the cost model's own uncertainty


def ranking(scores: Sequence[Score], budget: Budget, goal: Goal) -> list[int]:
    """The positions of those that fit, best first. All run the same operators on the CPU."""
    fitting = [index for index, score in enumerate(scores) if budget.admits(score.footprint, score.cycles)]

    def size(score: Score) -> int:
        return budget.memory(score.footprint) if goal == "sram" else score.footprint.sram_bytes

    velas = [scores[index] for index in fitting if scores[index].scheduled_by == "vela"]

    def merit(index: int) -> tuple[int, ...]:
        score = scores[index]
        memory, cache = budget.memory(score.footprint), score.footprint.fast_scratch_bytes
        # Only builds that fit wherever this one does can set it aside, so a larger limit never loses it.
        is_doubtful = score.scheduled_by == "farm" and any(
            size(each) <= size(score) and not is_surely_quicker(score, each) for each in velas
        )
        if goal == "sram":
            return memory, is_doubtful, score.cycles, cache
        return is_doubtful, score.cycles, memory, cache

    return sorted(fitting, key=merit)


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


def winners(standing: Sequence[Score], budget: Budget) -> list[Score]:
    """The builds that are the quickest choice when their own SRAM is the limit, from the smallest up."""
    found: dict[Score, None] = {}
    for size in sorted({each.footprint.sram_bytes for each in standing}):
        within = Budget(budget.target, Limits(size, flash=budget.limits.flash), 0)
        found |= {standing[index]: None for index in ranking(standing, within, "cycles")[:1]}
    return list(found)


def front_of(standing: Sequence[Score], scores: Sequence[Score], budget: Budget) -> tuple[FrontPoint, ...]:
    """Our winners among `standing`, and for comparison all of Vela's `scores`."""
    ours = [each for each in winners(standing, budget) if each.scheduled_by == "farm"]
    velas = {
        (each.footprint.sram_bytes, each.cycles): each
        for each in reversed(scores)
        if each.scheduled_by == "vela"
    }
    return tuple(
        FrontPoint(
            each.footprint.sram_bytes, each.footprint.arena_bytes, each.cycles, each.scheduled_by, each.label
        )
        for each in (*ours, *(velas[key] for key in sorted(velas)))
    )
