"""The stages of a tune in one process, without a store."""

from functools import cache, cached_property

from farm.spec.options import Limits, TuneOptions
from farm.targets import builtin_target
from tests.support.random_graphs import random_model
from workers.pipeline.cascade.blocks import tune_blocks
from workers.pipeline.cascade.front import search_front
from workers.pipeline.cascade.options import DEFAULT_SEARCH
from workers.pipeline.cascade.pricing import Pricer
from workers.pipeline.system import system_of
from workers.pipeline.tune.budget import Budget
from workers.pipeline.tune.candidates import farm_candidate
from workers.pipeline.tune.checks import check_candidate, objection
from workers.pipeline.tune.in_process import InProcess
from workers.pipeline.tune.lowering import lower, program_of, weight_profiles
from workers.pipeline.tune.shortlist import orders


class Tuner:
    def __init__(self, model, target="ethos-u55-128", keep_input=False, options=DEFAULT_SEARCH):
        self.target = builtin_target(target) if isinstance(target, str) else target
        self.model, self.keep_input = model, keep_input
        self.lowered = lower(model, self.target)
        assert self.lowered.refusal is None, self.lowered.refusal
        system = system_of(self.target)
        records = {layer: tune_blocks(layer, system, options) for layer in self.lowered.layers}
        program = program_of(self.lowered, system, keep_input)
        self.pricer = Pricer(program, system, records, weight_profiles(self.lowered, system), options)

    @cached_property
    def front(self):
        return search_front(self.pricer, self.target.cache_size)

    def candidates(self, goal="cycles", sram=None):
        """Our own, for a limit with no reserve."""
        budget = Budget(self.target, Limits(sram=sram), 0)
        return [
            farm_candidate(self.lowered, self.front, order, self.pricer, self.target)
            for order in orders(
                self.front.points, budget, goal, self.lowered.constant_bytes, self.pricer.options
            )
        ]

    def best(self, goal="cycles", sram=None):
        """The quickest of those, once it has passed its checks."""
        return self.checked(min(self.candidates(goal, sram), key=lambda each: each.score.cycles))

    def checked(self, candidate):
        checks = check_candidate(
            candidate, self.lowered, self.target, self.model, self.keep_input, False
        ).checks
        assert checks.hazards.result == "pass", checks.hazards.reason
        assert checks.schedule.result == "pass", checks.schedule.reason
        assert checks.reference.result != "fail", checks.reference.reason
        return candidate


@cache
def random_pricer(seed, target="ethos-u55-128"):
    """A seeded network, lifted and ready to plan."""
    return Tuner(random_model(seed), target).pricer


def best_of_each_rewrite(model, target, goal):
    """By rewrite: its score, and why it must be withheld."""
    target = builtin_target(target)
    stages, found = InProcess(model, target, TuneOptions()), {}
    for order in orders(stages.search(), Budget(target, Limits(), 0), goal, stages.lowered.constant_bytes):
        score = stages.candidate(order).score
        found[stages.front.rewrite_of(order.proposals[0])] = (
            score,
            objection(stages.check(order).checks, score),
        )
    return found
