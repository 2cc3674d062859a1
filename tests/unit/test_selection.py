"""How a tune chooses among its candidates."""

from farm.spec.build import Footprint
from farm.spec.options import Limits
from farm.targets import builtin_target
from workers.pipeline.tune.budget import Budget
from workers.pipeline.tune.candidates import Score
from workers.pipeline.tune.selection import ranking


def score(by, sram, cycles, at_extremes=None, arena=None):
    return Score(by, "", Footprint(arena or sram, 0, sram, 500), cycles, at_extremes or (cycles, cycles))


def winner(*scores, goal="cycles", target="ethos-u55-128", reserve=0, **limits):
    order = ranking(scores, Budget(builtin_target(target), Limits(**limits), reserve), goal)
    return order[0] if order else None


def test_a_clear_gain_wins_and_an_uncertain_one_keeps_vela():
    vela = score("vela", 1000, 10_000)
    assert winner(vela, score("farm", 1000, 9_000)) == 1
    assert winner(vela, score("farm", 1000, 9_900)) == 0
    assert winner(vela, score("farm", 1000, 9_000, at_extremes=(8_800, 10_100))) == 0


def test_among_builds_with_the_same_arena_and_cycles_the_smallest_cache_wins():
    scores = [Score("farm", "", Footprint(1000, cache, cache, 500), 9, (9, 9)) for cache in (640, 320, 480)]
    assert {winner(*scores, goal=goal, target="ethos-u85-256") for goal in ("sram", "cycles")} == {1}


def test_limits_are_hard_and_include_the_reserve():
    scores = score("vela", 1000, 10_000), score("farm", 800, 50_000)
    assert winner(*scores, sram=1000) == 0
    assert winner(*scores, sram=1000, reserve=1) == 1
    assert winner(*scores, sram=799) is None
    assert winner(*scores, flash=499) is None


def test_the_sram_goal_takes_any_saving_and_then_speed():
    vela = score("vela", 1000, 10_000)
    assert winner(vela, score("farm", 984, 90_000), goal="sram") == 1
    assert winner(vela, score("farm", 1000, 9_950), goal="sram") == 0
    assert winner(vela, score("farm", 1000, 9_000), goal="sram") == 1


def test_with_a_dedicated_cache_the_sram_goal_shrinks_the_arena():
    scores = score("vela", 100, 10_000, arena=5000), score("farm", 900, 10_000, arena=4000)
    assert winner(*scores, goal="sram", target="ethos-u65-256") == 1


def test_a_limit_that_admits_velas_build_does_not_lose_a_quicker_one_of_ours():
    scores = score("vela", 1000, 10_000), score("farm", 900, 9_950)
    assert winner(*scores, sram=900) == winner(*scores, sram=1000) == 1
