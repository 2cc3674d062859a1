"""A tune from start to end: which builds to make, and which one to hand out.

The work itself is done by `Stages`, which may be this process or a farm.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

from farm.spec.build import Build, BuildFacts
from farm.spec.errors import ModelError
from farm.spec.options import TuneOptions, VelaOptions
from farm.spec.target import Target
from workers.pipeline.cascade.front import Point
from workers.pipeline.tune.budget import Budget
from workers.pipeline.tune.candidates import Candidate, Score
from workers.pipeline.tune.checks import Checked, objection
from workers.pipeline.tune.limits import no_fit, reserve_bytes, shortfall
from workers.pipeline.tune.lowering import Lowered
from workers.pipeline.tune.selection import front_of, ranking, why_vela_won
from workers.pipeline.tune.shortlist import Order, orders, vela_options
from workers.pipeline.verify.original import NO_SOURCE

Entry = VelaOptions | Order  # how one candidate is made: by Vela, or from our proposals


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


def tune(stages_of: Callable[[VelaOptions | None], Stages], target: Target, options: TuneOptions) -> Build:
    """`stages_of` lowers the model, and takes the `repair_under` of `lower`."""
    try:
        return _Contest(stages_of(None), target, options).winner()
    except _AllWithheldError:
        # The fault does not show in the lowering, or only to the thorough check.
        return _Contest(stages_of(VelaOptions()), target, options).winner()


class _Contest:
    def __init__(self, stages: Stages, target: Target, options: TuneOptions) -> None:
        self._stages, self._target, self._options = stages, target, options
        lowered, limits = stages.lowered, options.limits
        self._budget = Budget(target, limits, reserve_bytes(lowered.build.image, target, limits))
        if lowered.original and (limits.sram is None or options.sram_is_default):
            self._budget = self._budget._replace(most=lowered.original.image.footprint(target))
        self._why_not_ours = (
            "--scheduler vela asks for it" if options.scheduler == "vela" else lowered.refusal
        )
        self._points: Sequence[Point] = ()
        self._notes = list(lowered.prepared.notes)

    def winner(self) -> Build:
        scores, budget, objections = self._candidates(), self._budget, []
        entries = list(scores)
        ranked = [entries[index] for index in ranking([*scores.values()], budget, self._options.goal)]
        if not ranked:
            nearest = min(
                (entry for entry, score in scores.items() if budget.is_no_larger(score.footprint)),
                key=lambda each: shortfall(scores[each].footprint, budget.reserve, budget.limits),
            )
            candidate = self._stages.candidate(nearest)
            raise no_fit(candidate.image, candidate.layers, self._target, budget.limits)
        for entry in ranked:
            checked = self._stages.check(entry)
            if not (reason := objection(checked.checks, scores[entry])):
                return self._build(self._stages.candidate(entry), checked, [*scores.values()])
            objections.append(reason)
            self._notes.append(f"A better build was withheld. {reason}")
            del scores[entry]
        raise _AllWithheldError(f"Every build that fits failed a check, so all are withheld. {objections[0]}")

    def _candidates(self) -> dict[Entry, Score]:
        ours = self._our_orders()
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
        scores = {entry: outcome for entry, outcome in outcomes.items() if isinstance(outcome, Score)}
        if isinstance(default, Exception) and (self._stages.lowered.original or not scores):
            raise default
        return scores

    def _our_orders(self) -> list[Order]:
        if self._why_not_ours:
            return []
        points = self._stages.search()
        if isinstance(points, Exception):
            self._note_failure(points)
            return []
        self._points = points
        return orders(points, self._budget, self._options.goal, self._stages.lowered.constant_bytes)

    def _note_failure(self, error: Exception) -> None:
        """A stage of ours that fails leaves Vela's builds to choose from."""
        self._why_not_ours = f"our scheduler failed: {error}"

    def _build(self, candidate: Candidate, checked: Checked, scores: list[Score]) -> Build:
        score, prepared = candidate.score, self._stages.lowered.prepared
        if score.scheduled_by == "vela":
            ours = [each for each in scores if each.scheduled_by == "farm"]
            why = self._why_not_ours or why_vela_won(score, ours, self._budget, self._options.goal)
            self._notes.append(f"Vela's schedule ({score.label}) is kept: {why}.")
        if self._stages.lowered.original:
            self._notes.append(NO_SOURCE.reason)
        facts = BuildFacts(
            footprint=score.footprint,
            reserve_bytes=self._budget.reserve,
            cycles=score.cycles,
            cycles_by=score.cycles_by,
            scheduled_by=score.scheduled_by,
            checks=checked.checks,
            placements=prepared.placements,
            layers=candidate.layers,
            input_overwritten=checked.input_overwritten,
            notes=(*candidate.notes, *self._notes),
            front=front_of(self._points, scores, self._budget, score.footprint.flash_bytes),
            repairs=prepared.repairs + candidate.repairs,
        )
        return Build(candidate.file, facts)
