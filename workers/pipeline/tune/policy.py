"""A tune from start to end: which builds to make, and which one to hand out.

The work itself is done by `Stages`, which may be this process or a farm.
"""

from collections.abc import Callable, Iterator, Sequence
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
from workers.pipeline.tune.latency import timed, too_slow, with_cycle_limit
from workers.pipeline.tune.limits import fits, no_fit, reserve_bytes, shortfall
from workers.pipeline.tune.lowering import Lowered
from workers.pipeline.tune.measured import Bench, are_counted, describe, measured_best, run_finalists
from workers.pipeline.tune.resident import reserve_of, resident_note, solo_orders
from workers.pipeline.tune.selection import front_of, ranking, rival_of, why_vela_won
from workers.pipeline.tune.shortlist import Order, orders, spare_orders, vela_options
from workers.pipeline.vela.options import has_many_options
from workers.pipeline.verify.original import NO_SOURCE


class Berthed(NamedTuple):
    """A candidate that is moved to its place among other models."""

    entry: VelaOptions | Order
    berth: Berth


Entry = VelaOptions | Order | Berthed  # how one candidate is made: by Vela, or from our proposals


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
        self._points: Sequence[Point] = ()
        self._notes = list(lowered.prepared.notes)

    def winner(self) -> Build:
        scores, budget = self._candidates(), self._budget
        entries = list(scores)
        ranked = [entries[index] for index in ranking([*scores.values()], budget, self._options.goal)]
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
        return timed(self._explained(build, [*scores.values()]), self._target, budget.limits, offers_int_io)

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
        ours = self._our_orders()
        ours += solo_orders(self._points, self._stages.lowered, self._budget, self._options)
        outcomes: dict[Entry, Score | Exception]
        stock = self._stages.lowered.stock_options
        outcomes = dict(zip(stock, self._stages.scores(stock), strict=True))
        default = outcomes[VelaOptions()]
        footprint = (default if isinstance(default, Score) else self._stages.lowered.build).footprint
        others: list[Entry] = [*ours]
        if not self._stages.lowered.original:
            others[:0] = vela_options(self._budget, footprint, bool(self._why_not_ours))
        outcomes |= zip(others, self._stages.scores(others), strict=True)
        for order in ours:
            if isinstance(failure := outcomes[order], Exception):
                self._note_failure(failure)
        if (
            has_many_options(self._target)
            and not self._stages.lowered.original
            and self._vela_leads(outcomes)
        ):
            wider = [each for each in vela_options(self._budget, footprint, True) if each not in outcomes]
            outcomes |= zip(wider, self._stages.scores(wider), strict=True)
        scores = {entry: outcome for entry, outcome in outcomes.items() if isinstance(outcome, Score)}
        if isinstance(default, Exception) and (self._stages.lowered.original or not scores):
            raise default
        return scores

    def _vela_leads(self, outcomes: dict[Entry, Score | Exception]) -> bool:
        scores = [each for each in outcomes.values() if isinstance(each, Score)]
        order = ranking(scores, self._budget, self._options.goal)
        return not order or scores[order[0]].scheduled_by == "vela"

    def _our_orders(self) -> list[Order]:
        if self._why_not_ours:
            return []
        points = self._stages.search()
        if isinstance(points, Exception):
            self._note_failure(points)
            return []
        self._points = points
        request = points, self._budget, self._options.goal, self._stages.lowered.constant_bytes
        return [*dict.fromkeys(orders(*request) + (spare_orders(*request) if self._options.measure else []))]

    def _note_failure(self, error: Exception) -> None:
        """A stage of ours that fails leaves Vela's builds to choose from."""
        self._why_not_ours = f"our scheduler failed: {error}"

    def _explained(self, build: Build, scores: list[Score]) -> Build:
        """The winner, with what became of the others."""
        score = self._yielded[build.artifact]
        facts = replace(build.facts, against_vela=rival_of(score, scores, self._budget, self._options.goal))
        if facts.scheduled_by == "vela":
            ours = [each for each in scores if each.scheduled_by == "farm"]
            why = self._why_not_ours or why_vela_won(score, ours, self._budget, self._options.goal)
            self._notes.append(f"Vela's schedule ({score.label}) is kept: {why}.")
        if original := self._stages.lowered.original:
            saved = original.image.footprint(self._target).arena_bytes - facts.footprint.arena_bytes
            self._notes += [*original.image.container.remarks(saved), NO_SOURCE.reason]
        if note := resident_note(build, self._points, self._stages.lowered, self._budget, self._options):
            self._notes.append(note)
        front = front_of(self._points, scores, self._budget, facts.footprint.flash_bytes)
        return replace(build, facts=replace(facts, notes=(*facts.notes, *self._notes), front=front))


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
