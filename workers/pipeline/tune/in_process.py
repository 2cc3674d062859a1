"""The stages of a tune, one after another in this process. They give the same bytes as a farm's."""

from collections.abc import Sequence
from functools import cached_property, partial

from farm.spec.build import Build
from farm.spec.errors import ModelError
from farm.spec.options import TuneOptions, VelaOptions
from farm.spec.target import Target
from workers.pipeline.cascade.blocks import tune_blocks
from workers.pipeline.cascade.front import Front, Point, joined_fronts, search_front
from workers.pipeline.cascade.pricing import Pricer
from workers.pipeline.system import system_of
from workers.pipeline.tune.candidates import (
    Candidate,
    Score,
    berthed_candidate,
    farm_candidate,
    stock_candidate,
)
from workers.pipeline.tune.checks import Checked, check_candidate
from workers.pipeline.tune.lowering import lower, program_of, weight_profiles
from workers.pipeline.tune.policy import Berthed, Entry, tune
from workers.pipeline.tune.shortlist import Order


def tune_in_process(source: bytes, target: Target, options: TuneOptions) -> Build:
    return tune(partial(InProcess, source, target, options), target, options)


class InProcess:
    """One of these serves every goal and limit, since it keeps its search and its candidates."""

    def __init__(
        self, source: bytes, target: Target, options: TuneOptions, repair_under: VelaOptions | None = None
    ) -> None:
        self._source, self._target, self._options = source, target, options
        self._candidates: dict[Entry, Candidate] = {}
        self.lowered = lower(source, target, options.int_io, repair_under)

    @cached_property
    def pricers(self) -> dict[str, Pricer]:
        lowered, system = self.lowered, system_of(self._target)
        records = {layer: tune_blocks(layer, system) for layer in lowered.layers}
        profiles, keep_input = weight_profiles(lowered, system), self._options.keep_input
        return {
            rewrite: Pricer(program_of(lowered, system, keep_input, rewrite), system, records, profiles)
            for rewrite in lowered.rewrites
        }

    @cached_property
    def front(self) -> Front:
        return joined_fronts(
            (name, search_front(each, self._target.cache_size)) for name, each in self.pricers.items()
        )

    def search(self) -> Sequence[Point]:
        return self.front.points

    def scores(self, entries: Sequence[Entry]) -> list[Score | Exception]:
        return [self._score(entry) for entry in entries]

    def candidate(self, entry: Entry) -> Candidate:
        if entry not in self._candidates:
            self._candidates[entry] = (
                berthed_candidate(self.candidate(entry.entry), entry.berth, self._target)
                if isinstance(entry, Berthed)
                else stock_candidate(self.lowered, self._target, entry, self._options.keep_input)
                if isinstance(entry, VelaOptions)
                else self._ours(entry)
            )
        return self._candidates[entry]

    def check(self, entry: Entry) -> Checked:
        keep_input, thorough = self._options.keep_input, self._options.verify
        return check_candidate(
            self.candidate(entry), self.lowered, self._target, self._source, keep_input, thorough
        )

    def _ours(self, order: Order) -> Candidate:
        pricer = self.pricers[self.front.rewrite_of(order.proposals[0])]
        return farm_candidate(self.lowered, self.front, order, pricer, self._target)

    def _score(self, entry: Entry) -> Score | Exception:
        try:
            return self.candidate(entry).score
        except ModelError as error:
            return error
