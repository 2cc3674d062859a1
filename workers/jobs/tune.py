"""Tune a model, with each stage as a sub-job. The pipeline's policy decides which stages run."""

from collections.abc import Sequence

from farm.spec.build import Build
from farm.spec.errors import ModelError
from farm.spec.jobs import Call, JobFailedError, Outcome, TuneSummary
from farm.spec.options import TuneOptions, VelaOptions
from farm.spec.request import ModelArgs
from workers.jobs.context import Job
from workers.jobs.evaluate import scored
from workers.jobs.measure import FarmBench
from workers.jobs.tune_stages import (
    BerthArgs,
    BlockArgs,
    Built,
    CascadeArgs,
    CheckArgs,
    CodegenArgs,
    GroupArgs,
    LowerArgs,
    LoweredArgs,
    ShareArgs,
    VelaArgs,
    block_signature,
    get_value,
    put_value,
)
from workers.pipeline.cascade.blocks import BlockRecord
from workers.pipeline.cascade.front import SHARES, Front, Point, joined_fronts
from workers.pipeline.tune.candidates import Candidate, Score
from workers.pipeline.tune.checks import Checked
from workers.pipeline.tune.lowering import Lowered
from workers.pipeline.tune.policy import Berthed, Entry, tune
from workers.pipeline.tune.shortlist import Order

_LAYERS_PER_JOB = 24
# More orders than this share a few jobs, which encode each slice of weights once and store few of the files.
_MOST_SINGLE_ORDERS = 4


def run(job: Job, args: ModelArgs[TuneOptions]) -> TuneSummary:
    if args.options.together:
        return _run_in_group(job, args)
    started: list[SubJobs] = []

    def stages_of(repair_under: VelaOptions | None) -> SubJobs:
        started.append(SubJobs(job, args, repair_under))
        return started[-1]

    bench = FarmBench(job, args.target)
    built = tune(stages_of, args.target, args.options, bench)
    job.keep(scored(job, built, args.model, args.options.data), args.model, args.target)
    return started[0].summary


def _run_in_group(job: Job, args: ModelArgs[TuneOptions]) -> TuneSummary:
    """Each model is searched under its own tune, side by side with the others. The group then chooses."""
    stages, options = SubJobs(job, args, None), args.options
    if options.scheduler != "vela" and not stages.lowered.refusal:
        stages.search()
    builds = job.call("together", GroupArgs(args.target, options), list[str])
    built = get_value(job, builds[options.together.index(args.model)], Build)
    job.keep(scored(job, built, args.model, options.data), args.model, args.target)
    return stages.summary


class SubJobs:
    def __init__(self, job: Job, args: ModelArgs[TuneOptions], repair_under: VelaOptions | None) -> None:
        self._job, self._model, self._target, self._options = job, args.model, args.target, args.options
        self._blob = job.call(
            "lower", LowerArgs(args.model, args.target, args.options.int_io, repair_under), str
        )
        self._searched: tuple[CascadeArgs, str] | None = None  # how the front was found, and its blob
        self._built: dict[Entry, Built] = {}
        self.lowered = get_value(job, self._blob, Lowered)
        self.summary = TuneSummary()

    def search(self) -> Sequence[Point] | Exception:
        """Vela's stock builds are always wanted, so they run beside the long stages."""
        job, layers = self._job, self.lowered.layers
        default, *other_stock = map(self._call, self.lowered.stock_options)
        signatures = [block_signature(layer, self._target) for layer in layers]
        known = job.once(
            f"records of {self._blob}",
            list[BlockRecord | None],
            lambda: job.block_records(signatures, BlockRecord),
        )
        unseen = [layer for layer, record in zip(layers, known, strict=True) if record is None]
        self.summary = TuneSummary(len(layers) - len(unseen), len(unseen))
        batches = [
            unseen[start : start + _LAYERS_PER_JOB] for start in range(0, len(unseen), _LAYERS_PER_JOB)
        ]
        weigh = Call("weigh", LoweredArgs(self._blob, self._target), cost=1)
        _, weighed, *tuned = job.gather(
            [default, weigh, *(Call("block-configs", BlockArgs(each, self._target)) for each in batches)]
        )
        try:
            fresh = iter([record for outcome in tuned for record in outcome.value(list[BlockRecord])])
            records = put_value(job, [record or next(fresh) for record in known])
            search = CascadeArgs(
                self._blob, self._target, records, weighed.value(str), self._options.keep_input
            )
            # With a dedicated cache, planning is most of the search, and every job would repeat it.
            dealt = [SHARES] if self._target.has_dedicated_cache else [(each,) for each in SHARES]
            parts = [ShareArgs(search, rewrite, each) for rewrite in self.lowered.rewrites for each in dealt]
            found = job.gather([*(Call("cascade", each, cost=1) for each in parts), *other_stock])
            front = joined_fronts(
                (part.rewrite, get_value(job, outcome.value(str), Front))
                for part, outcome in zip(parts, found, strict=False)
            )
        except JobFailedError as error:
            return error
        self._searched = search, put_value(job, front)
        return front.points

    def scores(self, entries: Sequence[Entry]) -> list[Score | Exception]:
        shared = [each for each in entries if isinstance(each, Order) and not each.room]
        shared = shared if len(shared) > _MOST_SINGLE_ORDERS else []
        batches = [tuple(shared[each :: len(SHARES)]) for each in SHARES if shared]
        singles = [each for each in entries if each not in shared]
        default = self._built.get(VelaOptions())
        likely_limit = default.score.footprint.sram_bytes if default else 0
        calls = [*(self._codegen(each, likely_limit) for each in batches), *map(self._call, singles)]
        groups: list[Sequence[Entry]] = [*batches, *([each] for each in singles)]
        found: dict[Entry, Score | Exception] = {}
        for group, outcome in zip(groups, self._job.gather(calls), strict=True):
            found |= zip(group, self._scores(group, outcome), strict=True)
        return [found[entry] for entry in entries]

    def candidate(self, entry: Entry) -> Candidate:
        return get_value(self._job, self._stored(entry), Candidate)

    def check(self, entry: Entry) -> Checked:
        options = self._options
        args = CheckArgs(
            self._blob, self._target, self._stored(entry), options.keep_input, self._model, options.verify
        )
        return self._job.call("check-candidate", args, Checked)

    def _call(self, entry: Entry, stores: bool = False) -> Call:
        if isinstance(entry, VelaOptions):
            stores |= entry == VelaOptions()
            return Call("vela", VelaArgs(self._blob, self._target, entry, self._options.keep_input, stores))
        if isinstance(entry, Berthed):
            return Call("berth", BerthArgs(self._stored(entry.entry), self._target, entry.berth))
        return self._codegen((entry,))

    def _codegen(self, orders: tuple[Order, ...], stores_within: int | None = None) -> Call:
        assert self._searched
        return Call("codegen", CodegenArgs(*self._searched, orders, stores_within), cost=1)

    def _scores(self, entries: Sequence[Entry], outcome: Outcome) -> list[Score | Exception]:
        """Of the entries that one job made."""
        if outcome.failure:
            return [JobFailedError(outcome.failure)] * len(entries)
        made = outcome.value(list[Built | str]) if isinstance(entries[0], Order) else [outcome.value(Built)]
        self._built |= {
            entry: each for entry, each in zip(entries, made, strict=True) if isinstance(each, Built)
        }
        return [each.score if isinstance(each, Built) else ModelError(each) for each in made]

    def _stored(self, entry: Entry) -> str:
        """The blob of a candidate, which is made again if it was not stored."""
        built = self._built[entry]
        if built.blob is None:
            (score,) = self._scores([entry], self._job.gather([self._call(entry, stores=True)])[0])
            if isinstance(score, Exception):
                raise score
            assert score == built.score, "The build came out differently the second time"
        return self._built[entry].blob or ""
