"""Search for a model's best build: fan out the stages, then choose among Vela's builds and ours."""

from collections.abc import Sequence

from farm.spec.build import Build, BuildFacts
from farm.spec.errors import ModelError
from farm.spec.jobs import Call, Outcome, TuneSummary
from farm.spec.options import TuneOptions, VelaOptions
from farm.spec.request import ModelArgs
from workers.jobs.context import Job
from workers.jobs.tune_stages import (
    BlockArgs,
    Built,
    CascadeArgs,
    CheckArgs,
    Checked,
    CodegenArgs,
    LowerArgs,
    LoweredArgs,
    Searched,
    VelaArgs,
    block_signature,
    get_value,
    put_value,
)
from workers.pipeline.cascade.blocks import BlockRecord
from workers.pipeline.cascade.front import Point
from workers.pipeline.tune.budget import Budget
from workers.pipeline.tune.candidates import Candidate, Score
from workers.pipeline.tune.checks import objection
from workers.pipeline.tune.limits import no_fit, reserve_bytes, shortfall
from workers.pipeline.tune.lowering import Lowered
from workers.pipeline.tune.selection import front_of, ranking, why_vela_won
from workers.pipeline.tune.shortlist import STOCK_OPTIONS, orders, vela_options
from workers.pipeline.tune.system import can_reschedule

_LAYERS_PER_JOB = 24


def run(job: Job, args: ModelArgs[TuneOptions]) -> TuneSummary:
    try:
        return _Tune(job, args, None).run()
    except _AllWithheldError:
        # The fault does not show in the lowering, or only to the thorough check.
        return _Tune(job, args, VelaOptions()).run()


class _AllWithheldError(ModelError):
    """Every candidate that fits has failed a check."""


class _Tune:
    def __init__(self, job: Job, args: ModelArgs[TuneOptions], repair_under: VelaOptions | None) -> None:
        self._job, self._model, self._target, self._options = job, args.model, args.target, args.options
        self._blob = job.call(
            "lower", LowerArgs(args.model, args.target, args.options.int_io, repair_under), str
        )
        self._lowered = get_value(job, self._blob, Lowered)
        limits = args.options.limits
        self._budget = Budget(
            args.target, limits, reserve_bytes(self._lowered.build.file, args.target, limits)
        )
        self._why_not_ours = (
            "--scheduler vela asks for it" if args.options.scheduler == "vela" else self._lowered.refusal
        )
        self._summary = TuneSummary()
        self._memo_name = "records" if repair_under is None else "records after repairs"
        self._points: Sequence[Point] = ()
        self._notes = list(self._lowered.prepared.notes)

    def run(self) -> TuneSummary:
        stock = [self._vela_call(options, stores=options == VelaOptions()) for options in STOCK_OPTIONS]
        ours = [] if self._why_not_ours else self._our_builds(beside=stock)
        outcomes = self._job.gather(stock)
        default = self._lowered.build if outcomes[0].failure else outcomes[0].value(Built).score
        others = vela_options(self._budget, default.footprint, thorough=bool(self._why_not_ours))
        outcomes += self._job.gather([*map(self._vela_call, others), *ours])
        self._note_failure(outcomes[len(stock) + len(others) :])
        built = [outcome.value(Built) for outcome in outcomes if not outcome.failure]
        self._keep_best(built or [outcomes[0].value(Built)])
        return self._summary

    def _vela_call(self, options: VelaOptions, stores: bool = False) -> Call:
        return Call("vela", VelaArgs(self._blob, self._target, options, self._options.keep_input, stores))

    def _stored(self, built: Built) -> str:
        """The candidate's blob."""
        if isinstance(built.candidate, str):
            return built.candidate
        (outcome,) = self._job.gather([self._vela_call(built.candidate, stores=True)])
        again = outcome.value(Built)
        assert again.score == built.score, "Vela gave another build the second time"
        assert isinstance(again.candidate, str)
        return again.candidate

    def _our_builds(self, beside: list[Call]) -> list[Call]:
        """Searches, with Vela's builds `beside` the long stages. Gives the calls that generate the best."""
        job, layers = self._job, self._lowered.layers
        signatures = [block_signature(layer, self._target) for layer in layers]
        known = job.once(
            self._memo_name, list[BlockRecord | None], lambda: job.block_records(signatures, BlockRecord)
        )
        unseen = [layer for layer, record in zip(layers, known, strict=True) if record is None]
        self._summary = TuneSummary(len(layers) - len(unseen), len(unseen))
        batches = [
            unseen[start : start + _LAYERS_PER_JOB] for start in range(0, len(unseen), _LAYERS_PER_JOB)
        ]
        weigh = Call("weigh", LoweredArgs(self._blob, self._target), cost=1)
        _, weighed, *tuned = job.gather(
            [beside[0], weigh, *(Call("block-configs", BlockArgs(each, self._target)) for each in batches)]
        )
        if self._note_failure([weighed, *tuned]):
            return []

        fresh = (record for outcome in tuned for record in outcome.value(list[BlockRecord]))
        records = put_value(job, [record or next(fresh) for record in known])
        search = CascadeArgs(self._blob, self._target, records, weighed.value(str), self._options.keep_input)
        outcome, *_ = job.gather([Call("cascade", search, cost=1), *beside[1:]])
        if self._note_failure([outcome]):
            return []
        searched = outcome.value(Searched)
        self._points = searched.points
        wanted = orders(searched.points, self._budget, self._options.goal, self._lowered.constant_bytes)
        return [Call("codegen", CodegenArgs(search, searched.front, order), cost=1) for order in wanted]

    def _note_failure(self, outcomes: Sequence[Outcome]) -> bool:
        """A stage of ours that fails leaves Vela's builds to choose from."""
        failure = next((outcome.failure for outcome in outcomes if outcome.failure), None)
        if failure:
            self._why_not_ours = f"our scheduler failed: {failure.message}"
        return failure is not None

    def _keep_best(self, built: list[Built]) -> None:
        budget, objections = self._budget, []
        order = ranking([each.score for each in built], budget, self._options.goal)
        if not order:
            nearest = min(
                built, key=lambda each: shortfall(each.score.footprint, budget.reserve, budget.limits)
            )
            candidate = get_value(self._job, self._stored(nearest), Candidate)
            raise no_fit(candidate.file, candidate.layers, self._target, budget.limits)
        for best in [built[index] for index in order]:
            blob = self._stored(best)
            checked = self._checked(blob)
            if not (reason := objection(checked.checks, best.score)):
                self._job.keep(self._build(best.score, blob, checked, built), self._model, self._target)
                return
            objections.append(reason)
            self._notes.append(f"A better build was withheld. {reason}")
            built = [each for each in built if each is not best]
        raise _AllWithheldError(f"Every build that fits failed a check, so all are withheld. {objections[0]}")

    def _checked(self, blob: str) -> Checked:
        options = self._options
        args = CheckArgs(self._blob, self._target, blob, options.keep_input, self._model, options.verify)
        return self._job.call("check-candidate", args, Checked)

    def _build(self, score: Score, blob: str, checked: Checked, built: list[Built]) -> Build:
        scores = [each.score for each in built]
        if score.scheduled_by == "vela":
            ours = [each for each in scores if each.scheduled_by == "farm"]
            why = self._why_not_ours or why_vela_won(score, ours, self._budget, self._options.goal)
            self._notes.append(f"Vela's schedule ({score.label}) is kept: {why}.")
        candidate = get_value(self._job, blob, Candidate)
        facts = BuildFacts(
            footprint=score.footprint,
            reserve_bytes=self._budget.reserve,
            cycles=score.cycles,
            cycles_by="stream" if can_reschedule(self._target) else "vela",
            scheduled_by=score.scheduled_by,
            checks=checked.checks,
            placements=self._lowered.prepared.placements,
            layers=candidate.layers,
            input_overwritten=checked.input_overwritten,
            notes=(*candidate.notes, *self._notes),
            repairs=self._lowered.prepared.repairs + candidate.repairs,
            front=front_of(self._points, scores, self._budget, score.footprint.flash_bytes),
        )
        return Build(candidate.file, facts)
