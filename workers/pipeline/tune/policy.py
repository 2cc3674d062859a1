"""A tune from start to end: which builds to make, and which one to hand out.

The work itself is done by `Stages`, which may be this process or a farm.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from farm.spec.build import Build, BuildFacts
from farm.spec.errors import ModelError
from farm.spec.options import TuneOptions, VelaOptions
from farm.spec.target import Target
from workers.pipeline.cascade.front import Point
from workers.pipeline.image import Berth
from workers.pipeline.tune.budget import Budget
from workers.pipeline.tune.candidates import Candidate, Score
from workers.pipeline.tune.checks import Checked, objection
from workers.pipeline.tune.estimate import loading_cycles
from workers.pipeline.tune.ladder import ladder, vela_ladder
from workers.pipeline.tune.latency import timed, too_slow, with_cycle_limit
from workers.pipeline.tune.limits import fits, no_fit, reserve_bytes, shortfall
from workers.pipeline.tune.lowering import Lowered
from workers.pipeline.tune.measured import Bench, are_counted, describe, measured_best, run_finalists
from workers.pipeline.tune.resident import reserve_of, resident_note, solo_orders
from workers.pipeline.tune.selection import front_of, ranking, rival_of, why_vela_won, winners
from workers.pipeline.tune.shortlist import Order, orders, spare_orders, vela_options
from workers.pipeline.vela.options import has_many_options
from workers.pipeline.verify.original import NO_SOURCE


class Berthed(NamedTuple):
    """A candidate that is moved to its place among other models."""

    entry: VelaOptions | Order
    berth: Berth


Entry = VelaOptions | Order | Berthed  # how one candidate is made: by Vela, or from our proposals
_Outcomes = dict[Entry, Score | Exception]


class Stages(Protocol):
    """The work on one lowered model. A stage that can fail without ending the tune returns its error."""

    @property
    def lowered(self) -> Lowered: ...

    def search(self) -> Sequence[Point] | Exception:
        """The front of our own schedules."""

    def scores(self, entries: Sequence[Entry]) -> list[Score | Exception]:
        """Make those candidates, in any order or all at once."""

    def candidate(self, entry: Entry) -> Candidate: ...

    def check(self, entry: Entry) -> Checked: ...


class _AllWithheldError(ModelError):
    """Every candidate that fits has failed a check."""


def tune(
    stages_of: Callable[[VelaOptions | None], Stages],
    target: Target,
    options: TuneOptions,
    bench: Bench | None = None,
) -> Build:
    """`stages_of` lowers the model, and takes the `repair_under` of `lower`. Only a farm has a `bench`."""
    try:
        return _Contest(stages_of(None), target, options, bench).winner()
    except _AllWithheldError:
        # The fault does not show in the lowering, or only to the thorough check.
        return _Contest(stages_of(VelaOptions()), target, options, bench).winner()


class _Contest:
    def __init__(self, stages: Stages, target: Target, options: TuneOptions, bench: Bench | None) -> None:
        self._stages, self._target, self._options = stages, target, options
        self._bench = bench
        self._yielded: dict[bytes, Score] = {}  # the files that have passed their checks
        self._objections: list[str] = []
        lowered = stages.lowered
        limits = with_cycle_limit(lowered.build.image, target, options.limits)
        self._budget = Budget(target, limits, reserve_bytes(lowered.build.image, target, limits))
        if lowered.original and (limits.sram is None or options.sram_is_default):
            self._budget = self._budget._replace(most=lowered.original.image.footprint(target))
        self._why_not_ours = (
            "--scheduler vela asks for it" if options.scheduler == "vela" else lowered.refusal
        )
        self._asked = self._budget  # before Vela's default build bounds it
        self._points: Sequence[Point] = ()
        self._standing: list[Entry] = []  # the candidates that do not depend on the limit on SRAM
        self._notes = list(lowered.prepared.notes)

    def winner(self) -> Build:
        scores = self._candidates()
        budget = self._budget
        ranked = self._ranked(scores)
        if not ranked:
            if fitting := [
                each.cycles for each in scores.values() if fits(each.footprint, budget.reserve, budget.limits)
            ]:
                raise too_slow(self._stages.lowered.build.image, min(fitting), self._target, budget.limits)
            nearest = min(
                (entry for entry, score in scores.items() if budget.is_no_larger(score.footprint)),
                key=lambda each: shortfall(scores[each].footprint, budget.reserve, budget.limits),
            )
            candidate = self._stages.candidate(nearest)
            raise no_fit(candidate.image, candidate.layers, self._target, budget.limits)
        build = (
            self._measured(ranked, scores)
            if self._options.measure
            else next(self._sound(ranked, scores), None)
        )
        if build is None:
            raise _AllWithheldError(
                f"Every build that fits failed a check, so all are withheld. {self._objections[0]}"
            )
        offers_int_io = not (self._options.int_io or self._stages.lowered.original)
        return timed(self._explained(build, scores), self._target, self._asked.limits, offers_int_io)

    def _sound(self, entries: Sequence[Entry], scores: dict[Entry, Score]) -> Iterator[Build]:
        """The different builds that may be handed out, checked as they are asked for."""
        for entry in entries:
            candidate = self._stages.candidate(entry)
            if candidate.file in self._yielded:
                continue
            checked = self._stages.check(entry)
            reason = objection(checked.checks, scores[entry])
            if reason := reason or (self._bench.refusal(candidate.file) if self._bench else None):
                self._objections.append(reason)
                which = "A build" if self._options.measure else "A better build"
                self._notes.append(f"{which} was withheld. {reason}")
                del scores[entry]
            else:
                self._yielded[candidate.file] = scores[entry]
                yield build_of(candidate, checked, self._stages.lowered, self._budget)

    def _measured(self, ranked: list[Entry], scores: dict[Entry, Score]) -> Build | None:
        """The best on the device. Without counts to compare, the best estimate whose outputs were right."""
        assert self._bench
        of_vela = [entry for entry in ranked if isinstance(entry, VelaOptions)]
        ours = [entry for entry in ranked if entry not in of_vela]
        too_large = [each for each in scores if isinstance(each, VelaOptions) and not of_vela]
        control = self._sound(sorted(too_large, key=lambda each: scores[each].footprint.sram_bytes), scores)
        heats = run_finalists(
            self._bench, {"vela": self._sound(of_vela, scores), "farm": self._sound(ours, scores)}, control
        )
        self._notes += map(describe, heats)
        self._objections += (describe(heat) for heat in heats if heat.run.difference)
        right = [heat for heat in heats if not heat.run.difference]
        if ours and all(heat.build.facts.scheduled_by == "vela" for heat in right):
            self._why_not_ours = "all of ours that fit are withheld"
        if right and are_counted(right):
            if ours:
                self._why_not_ours = self._why_not_ours or "none of ours was better when measured"
            return measured_best(right, self._budget, self._options.goal).build
        self._notes.append("There are no counts to compare, so the estimates decide.")
        builds = {heat.build.artifact: heat.build for heat in right}
        files = (self._stages.candidate(entry).file for entry in ranked if entry in scores)
        return next((builds[file] for file in files if file in builds), None)

    def _candidates(self) -> dict[Entry, Score]:
        lowered = self._stages.lowered
        self._search()
        outcomes: _Outcomes = {}
        self._add(outcomes, lowered.stock_options)
        default = outcomes[VelaOptions()]
        footprint = (default if isinstance(default, Score) else lowered.build).footprint
        if isinstance(default, Score) and self._is_bounded_by(default):
            self._budget = self._budget.within(footprint)
        variants = [] if lowered.original else vela_options(self._budget, footprint, bool(self._why_not_ours))
        resident = solo_orders(self._points, lowered, self._budget, self._options)
        if self._points:
            self._climb(outcomes, [*variants, *resident])
        self._add(outcomes, [*variants, *self._further_orders()])
        for entry, outcome in outcomes.items():
            if isinstance(entry, Order) and isinstance(outcome, Exception):
                self._note_failure(outcome)
        if has_many_options(self._target) and not lowered.original and self._vela_leads(outcomes):
            self._add(outcomes, vela_options(self._budget, footprint, True))
        scores = _scored(outcomes)
        if isinstance(default, Exception) and (lowered.original or not scores):
            raise default
        return scores

    def _climb(self, outcomes: _Outcomes, beside: Sequence[Entry]) -> None:
        """Add the ladder to Vela's stock builds. Those `beside` it are made at the same time."""
        lowered, flash = self._stages.lowered, self._budget.limits.flash
        stock = [each.footprint for each in _scored(outcomes).values()]
        velas = partial(vela_ladder, self._target, flash, stock)
        has_variants = bool(stock) and not lowered.original
        self._standing = [*outcomes, *ladder(self._points, lowered, self._target, flash, stock)]
        self._standing += velas(False) if has_variants else []
        self._add(outcomes, [*self._standing, *beside])
        leaders = winners(self._standing_scores(_scored(outcomes)), self._budget)
        if has_variants and any(each.scheduled_by == "vela" for each in leaders):
            self._standing += velas(True)
            self._add(outcomes, self._standing)

    def _add(self, outcomes: _Outcomes, entries: Sequence[Entry]) -> None:
        if new := [each for each in dict.fromkeys(entries) if each not in outcomes]:
            outcomes |= zip(new, self._stages.scores(new), strict=True)

    def _standing_scores(self, scores: dict[Entry, Score]) -> list[Score]:
        return [score for entry, score in scores.items() if entry in self._standing]

    def _ranked(self, scores: dict[Entry, Score]) -> list[Entry]:
        """What Vela made for this very limit comes last, since a larger limit might not find it again."""
        options = self._options
        keeps_to_ladder = bool(self._points) and options.goal == "cycles" and not options.resident_weights
        last = [each for each in scores if isinstance(each, VelaOptions) and each not in self._standing]
        first = [each for each in scores if each not in last]
        tiers: list[Sequence[Entry]] = [first, last] if keeps_to_ladder else [list(scores)]
        return [
            tier[index]
            for tier in tiers
            for index in ranking([scores[each] for each in tier], self._budget, options.goal)
        ]

    def _is_bounded_by(self, default: Score) -> bool:
        """With no limit, the result must fit where Vela's default build did, if that would have served.

        Resident weights are a request to spend SRAM.
        """
        budget = self._budget
        is_open = budget.limits.sram is None and not budget.most and not self._options.resident_weights
        return is_open and budget.admits(default.footprint, default.cycles)

    def _vela_leads(self, outcomes: _Outcomes) -> bool:
        scores = [*_scored(outcomes).values()]
        order = ranking(scores, self._budget, self._options.goal)
        return not order or scores[order[0]].scheduled_by == "vela"

    def _search(self) -> None:
        if self._why_not_ours:
            return
        points = self._stages.search()
        if isinstance(points, Exception):
            self._note_failure(points)
        else:
            self._points = points

    def _further_orders(self) -> list[Order]:
        """Beyond the ladder: the least arena beside a limited cache, and a device's finalists."""
        if not self._points:
            return []
        request = self._points, self._budget, self._options.goal, self._stages.lowered.constant_bytes
        found = orders(*request) if self._options.goal == "sram" and self._target.has_dedicated_cache else []
        return [*dict.fromkeys(found + (spare_orders(*request) if self._options.measure else []))]

    def _note_failure(self, error: Exception) -> None:
        """A stage of ours that fails leaves Vela's builds to choose from."""
        self._why_not_ours = f"our scheduler failed: {error}"

    def _explained(self, build: Build, by_entry: dict[Entry, Score]) -> Build:
        """The winner, with what became of the others."""
        score, scores = self._yielded[build.artifact], [*by_entry.values()]
        facts = replace(build.facts, against_vela=rival_of(score, scores, self._budget, self._options.goal))
        if facts.scheduled_by == "vela":
            ours = [each for each in scores if each.scheduled_by == "farm"]
            why = self._why_not_ours or why_vela_won(score, ours, self._budget, self._options.goal)
            self._notes.append(f"Vela's schedule ({score.label}) is kept: {why}.")
        if original := self._stages.lowered.original:
            saved = original.image.footprint(self._target).arena_bytes - facts.footprint.arena_bytes
            self._notes += [*original.image.container.remarks(saved), NO_SOURCE.reason]
        if note := resident_note(build, self._points, self._stages.lowered, self._asked, self._options):
            self._notes.append(note)
        rival = None if self._options.measure else facts.against_vela
        if self._options.goal == "cycles" and rival and rival.fits and rival.cycles < score.cycles:
            self._notes.append("Vela has a quicker build for this very limit: --scheduler vela gives it.")
        front = front_of(self._standing_scores(by_entry), scores, self._budget)
        return replace(build, facts=replace(facts, notes=(*facts.notes, *self._notes), front=front))


def _scored(outcomes: _Outcomes) -> dict[Entry, Score]:
    return {entry: outcome for entry, outcome in outcomes.items() if isinstance(outcome, Score)}


def build_of(candidate: Candidate, checked: Checked, lowered: Lowered, budget: Budget) -> Build:
    score, prepared = candidate.score, lowered.prepared
    facts = BuildFacts(
        footprint=score.footprint,
        reserve_bytes=reserve_of(candidate.image, budget),
        cycles=score.cycles,
        cycles_by=score.cycles_by,
        scheduled_by=score.scheduled_by,
        checks=checked.checks,
        placements=prepared.placements,
        layers=candidate.layers,
        input_overwritten=checked.input_overwritten,
        notes=candidate.notes,
        repairs=prepared.repairs + candidate.repairs,
        loading_cycles=loading_cycles(candidate.image, budget.target),
    )
    return Build(candidate.file, facts)
