"""Run a compiled file on a data set, or score it on one, with a sub-job for each chunk of samples."""

from collections.abc import Callable
from functools import wraps
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from farm.spec.build import Build
from farm.spec.errors import UsageError
from farm.spec.file_kinds import kind_of, seems_compiled
from farm.spec.jobs import Call, Failure, JobFailedError
from farm.spec.scores import DataSet, EvalOptions, Evaluated, Played, RunOptions
from workers.jobs.context import Job
from workers.pipeline.evaluate.classes import find_head
from workers.pipeline.evaluate.data import Columns, columns_of
from workers.pipeline.evaluate.player import Player, batched, player_of, real
from workers.pipeline.evaluate.tally import (
    Tally,
    as_npz,
    check_interfaces,
    clipping_notes,
    evaluation,
    input_stacks,
    tally_chunk,
)

A = TypeVar("A")
R = TypeVar("R")


class DataArgs(Struct, Generic[A], frozen=True):
    model: str  # the compiled file
    options: A
    samples: tuple[int, int] = (0, 0)  # of a chunk: the first, and the one after the last
    head: int | None = None


def _blaming_the_data(run: Callable[[Job, A], R]) -> Callable[[Job, A], R]:
    @wraps(run)
    def guarded(job: Job, args: A) -> R:
        try:
            return run(job, args)
        except UsageError as error:
            raise JobFailedError(Failure("usage", str(error))) from None

    return guarded


@_blaming_the_data
def run_samples(job: Job, args: DataArgs[RunOptions]) -> list[Played]:
    player, _, columns = _open(job, args.model, args.options.data)
    size = columns.count if args.options.keep_state and player.has_state else player.chunk_samples
    return [each.value(Played) for each in job.gather(_chunks("run-chunk", args, columns, size))]


@_blaming_the_data
def run_samples_chunk(job: Job, args: DataArgs[RunOptions]) -> Played:
    player, _, columns = _open(job, args.model, args.options.data)
    stacks, clipped = input_stacks(player, columns, job.blob, range(*args.samples))
    outputs = player.play(stacks, args.options.keep_state)
    if args.options.real:
        outputs = [*map(real, outputs, player.outputs)]
    arrays = {
        f"output_{n}": each[0] if columns.count == 1 else batched(each) for n, each in enumerate(outputs)
    }
    return Played(job.put(as_npz(arrays)), tuple(clipping_notes(clipped)))


def run_eval(job: Job, args: DataArgs[EvalOptions]) -> Evaluated:
    job.do_not_remember()  # its chunks are, and asking again makes this the file's latest score
    return _evaluate(job, args)


@_blaming_the_data
def run_eval_chunk(job: Job, args: DataArgs[EvalOptions]) -> tuple[Tally, str | None]:
    options = args.options
    player, _, columns = _open(job, args.model, options.data)
    source = player_of(job.blob(options.source)) if options.source else None
    tally, arrays = tally_chunk(
        player, source, columns, args.head, job.blob, range(*args.samples), options.keep_outputs
    )
    return tally, job.put(as_npz(arrays)) if options.keep_outputs else None


def scored(job: Job, build: Build, model: str, data: str | None) -> Build:
    """A request's build, once it has been scored on the request's data set."""
    if data is None:
        return build
    file = job.put(build.artifact)
    job.gather([])  # stores the blob
    _evaluate(job, DataArgs(file, EvalOptions(data, model)))
    return replace(build, facts=replace(build.facts, data_id=data))


@_blaming_the_data
def _evaluate(job: Job, args: DataArgs[EvalOptions]) -> Evaluated:
    options = args.options
    player, data, columns = _open(job, args.model, options.data)
    if options.source and kind_of(source := job.blob(options.source)) != "tosa":
        check_interfaces(player, player_of(source))
    else:
        options = replace(options, source=None)
    if not (options.source or columns.labels or options.keep_outputs):
        raise UsageError("There is nothing to score against. Give labels, or a .tflite source with --model.")
    try:
        head = find_head(player.outputs, columns, data.head)
    except UsageError:  # a metric of the user's own takes any labels, if each sample has its own
        if not options.keep_outputs or not columns.labels or columns.labels.shape[:1] != (columns.count,):
            raise
        head = None
    calls = _chunks("eval-chunk", replace(args, options=options, head=head), columns, player.chunk_samples)
    tallies, kept = zip(*(each.value(tuple[Tally, str | None]) for each in job.gather(calls)), strict=True)
    result = evaluation(tallies, player, (args.model, options.source, options.data))
    job.products.evaluations.append(result)
    return Evaluated(result, tuple(filter(None, kept)))


def _open(job: Job, file: str, data: str) -> tuple[Player, DataSet, Columns]:
    if not seems_compiled(compiled := job.blob(file)):
        raise UsageError("The file is not compiled. Give one that farm build or farm tune wrote.")
    player, data_set = player_of(compiled), msgspec.json.decode(job.blob(data), type=DataSet)
    return player, data_set, columns_of(data_set, player.model)


def _chunks(kind: str, args: DataArgs[A], columns: Columns, size: int) -> list[Call]:
    starts = range(0, columns.count, size)
    return [Call(kind, replace(args, samples=(start, min(start + size, columns.count)))) for start in starts]
