"""Plans against the steps that they become, and the search for covers against a plain recursion."""

import random
from functools import cache
from itertools import pairwise

import numpy as np
import pytest

from tests.support.tuning import random_pricer
from workers.pipeline.cascade.demands import Plan
from workers.pipeline.cascade.memory.allocate import live_bytes
from workers.pipeline.cascade.memory.memory_map import buffers_of
from workers.pipeline.cascade.plans import Planner
from workers.pipeline.cascade.search import PlanTable
from workers.pipeline.cascade.steps import Outline, Step, steps_of
from workers.pipeline.cascade.storage import NO_SAVING

CASES = [(seed, "ethos-u55-128") for seed in range(5)] + [(5, "ethos-u65-256"), (6, "ethos-u65-256")]
SAVING = {"ethos-u55-128": NO_SAVING, "ethos-u65-256": 0}  # so that the latter's whole tensors are slow


@cache
def planned(seed, target):
    pricer = random_pricer(seed, target)
    planner = Planner(pricer)
    demands = {plan: demand for _, found in planner.plans(SAVING[target]) for plan, demand in found}
    return pricer, demands, PlanTable(planner, SAVING[target])


def fast_need(demand):
    return demand.fast_bytes + demand.weight_room


@pytest.mark.parametrize(("seed", "target"), CASES)
def test_a_plan_computes_its_parts_once_within_its_demand(seed, target):
    pricer, demands, _ = planned(seed, target)
    nodes, fast_region = pricer.program.nodes, pricer.system.fast_region
    assert any(plan.stripes and plan.stop - plan.start > 1 for plan in demands)
    for plan in random.Random(seed).sample(list(demands), 25):
        plans = Plan(0, plan.start), plan, Plan(plan.stop, len(nodes))
        sequence = steps_of(Outline(plans, SAVING[target]), pricer)
        own = slice(plan.start, len(sequence.steps) - len(nodes) + plan.stop)
        computed = {part: np.zeros(part.kernel.shape, int) for part in pricer.program.parts()}
        for step in sequence.steps:
            if isinstance(step, Step):
                computed[step.part][tuple(slice(*axis) for axis in step.box)] += 1
        assert all((counts == 1).all() for counts in computed.values())
        assert sum(each.size for each in sequence.reservations) == demands[plan].weight_room
        if plan.start in sequence.overwrites:  # its demand is that of running top-down, which one of these is
            turned = steps_of(Outline(plans, SAVING[target], staying=(plan.start,)), pricer)
            sequence = min(sequence, turned, key=lambda each: each.steps[plan.start].box.rows.start)
            own = slice(plan.start, len(sequence.steps) - len(nodes) + plan.stop)
        buffers = buffers_of(sequence, pricer.program, pricer.system)[fast_region]
        live = live_bytes(buffers.lives[: len(buffers.tensors)], len(sequence.steps))
        assert live[own].max() <= demands[plan].fast_bytes


@pytest.mark.parametrize(("seed", "target"), CASES)
def test_covers_exist_exactly_from_the_least_memory_and_keep_within_their_budgets(seed, target):
    pricer, demands, table = planned(seed, target)

    @cache
    def least(stop):
        ending = (plan for plan in demands if plan.stop == stop)
        return min((max(least(plan.start), fast_need(demands[plan])) for plan in ending), default=0)

    smallest = table.least_fast_bytes()
    assert smallest == least(len(pricer.program.nodes))
    budgets = np.array([smallest - 1, smallest, smallest * 1.3 + 500, smallest * 2 + 4000, 1 << 30])
    none, *covers = table.covers(budgets, np.full(len(budgets), np.inf))
    assert none is None
    for budget, cover in zip(
        [*budgets[1:], budgets[2]], [*covers, table.lean_cover(budgets[2])], strict=True
    ):
        assert (cover.plans[0].start, cover.plans[-1].stop) == (0, len(pricer.program.nodes))
        assert all(first.stop == second.start for first, second in pairwise(cover.plans))
        assert cover.fast_bytes == max(fast_need(demands[plan]) for plan in cover.plans) <= budget
        assert cover.cycles >= sum(demands[plan].cycles for plan in cover.plans) - 1e-6
    assert covers[-1].cycles <= covers[0].cycles


@pytest.mark.parametrize(("seed", "target"), CASES[-2:])
def test_the_least_arena_can_be_had_and_no_less(seed, target):
    table, caches = planned(seed, target)[2], np.array([0, 4096, 65536])
    arenas = table.least_slow_bytes(caches)
    assert arenas[0] >= arenas[1] >= arenas[2]
    assert [cover.slow_bytes for cover in table.covers(caches, arenas)] == arenas.tolist()
    assert table.covers(caches, arenas - 1) == [None] * 3
