"""The sub-jobs of a tune. Large values pass between them as blobs, and none is told more than it needs."""

from functools import cache, partial
from typing import TypeVar

import msgspec
from msgspec import Struct

from farm.spec.errors import ModelError
from farm.spec.options import TuneOptions, VelaOptions
from farm.spec.target import Target
from workers.jobs.context import Job
from workers.npu.workload import Workload
from workers.pipeline.cascade.blocks import BlockRecord, tune_blocks
from workers.pipeline.cascade.front import Front, search_front
from workers.pipeline.cascade.pricing import Pricer
from workers.pipeline.cascade.weights import WeightProfiles
from workers.pipeline.image import Berth
from workers.pipeline.system import system_of
from workers.pipeline.tune.candidates import (
    Candidate,
    Score,
    berthed_candidate,
    farm_candidate,
    stock_candidate,
)
from workers.pipeline.tune.checks import Checked, check_candidate
from workers.pipeline.tune.lowering import Lowered, lower, program_of, weight_profiles
from workers.pipeline.tune.shortlist import Order

T = TypeVar("T")


class LowerArgs(Struct, frozen=True):
    model: str
    target: Target
    int_io: bool
    repair_under: VelaOptions | None = None


class BlockArgs(Struct, frozen=True):
    layers: list[Workload]
    target: Target


class LoweredArgs(Struct, frozen=True):
    lowered: str
    target: Target


class VelaArgs(LoweredArgs, frozen=True):
    options: VelaOptions
    keep_input: bool
    stores: bool  # most of Vela's builds lose, and each is as large as the model, so few are stored


class CascadeArgs(LoweredArgs, frozen=True):
    """No budget is among them, so one search serves all."""

    records: str  # one for each of the lowering's layers
    profiles: str
    keep_input: bool


class ShareArgs(Struct, frozen=True):
    search: CascadeArgs
    rewrite: str
    shares: tuple[int, ...]


class CodegenArgs(Struct, frozen=True):
    search: CascadeArgs
    front: str
    orders: tuple[Order, ...]
    stores_within: int | None = None  # only the quickest in that much SRAM is stored, or else all are


class CheckArgs(LoweredArgs, frozen=True):
    candidate: str
    keep_input: bool
    source: str
    thorough: bool


class BerthArgs(Struct, frozen=True):
    candidate: str
    target: Target
    berth: Berth


class GroupArgs(Struct, frozen=True):
    target: Target
    options: TuneOptions  # which name the models


class Built(Struct, frozen=True):
    blob: str | None  # of the candidate, if it was stored
    score: Score


def put_value(job: Job, value: object) -> str:
    return job.put(msgspec.msgpack.encode(value))


def get_value(job: Job, blob: str, value_type: type[T]) -> T:
    return msgspec.msgpack.decode(job.blob(blob), type=value_type)


def block_signature(layer: Workload, target: Target) -> object:
    system = system_of(target)
    hardware = {"accelerator": target.accelerator, "ports": system.ports, "region_ports": system.region_ports}
    return {"layer": layer._asdict(), "hardware": hardware}


def run_lower(job: Job, args: LowerArgs) -> str:
    return put_value(job, lower(job.blob(args.model), args.target, args.int_io, args.repair_under))


def run_block_configs(job: Job, args: BlockArgs) -> list[BlockRecord]:
    records = [tune_blocks(layer, system_of(args.target)) for layer in args.layers]
    for layer, record in zip(args.layers, records, strict=True):
        job.put_block_record(block_signature(layer, args.target), record)
    return records


def run_weigh(job: Job, args: LoweredArgs) -> str:
    return put_value(job, weight_profiles(get_value(job, args.lowered, Lowered), system_of(args.target)))


def run_cascade(job: Job, args: ShareArgs) -> str:
    pricer = _pricer(job, get_value(job, args.search.lowered, Lowered), args.search, args.rewrite)
    return put_value(job, search_front(pricer, args.search.target.cache_size, args.shares))


def run_codegen(job: Job, args: CodegenArgs) -> list[Built | str]:
    """For each order, its build, or why there is none."""
    lowered, front = get_value(job, args.search.lowered, Lowered), get_value(job, args.front, Front)
    pricer_of = cache(partial(_pricer, job, lowered, args.search))

    def made(order: Order) -> Candidate | str:
        pricer = pricer_of(front.rewrite_of(order.proposals[0]))
        try:
            return farm_candidate(lowered, front, order, pricer, args.search.target)
        except ModelError as error:
            return str(error)

    outcomes = [*map(made, args.orders)]
    stored = [each for each in outcomes if isinstance(each, Candidate)]
    if (size := args.stores_within) is not None:
        fitting = (each for each in stored if each.score.footprint.sram_bytes <= size)
        stored = sorted(fitting, key=lambda each: each.score.cycles)[:1]
    return [
        each if isinstance(each, str) else _built(job, each) if each in stored else Built(None, each.score)
        for each in outcomes
    ]


def run_vela(job: Job, args: VelaArgs) -> Built:
    lowered = get_value(job, args.lowered, Lowered)
    candidate = stock_candidate(lowered, args.target, args.options, args.keep_input)
    return _built(job, candidate) if args.stores else Built(None, candidate.score)


def run_berth(job: Job, args: BerthArgs) -> Built:
    return _built(job, berthed_candidate(get_value(job, args.candidate, Candidate), args.berth, args.target))


def run_check(job: Job, args: CheckArgs) -> Checked:
    candidate, lowered = get_value(job, args.candidate, Candidate), get_value(job, args.lowered, Lowered)
    source = job.blob(args.source)
    return check_candidate(candidate, lowered, args.target, source, args.keep_input, args.thorough)


def _pricer(job: Job, lowered: Lowered, args: CascadeArgs, rewrite: str) -> Pricer:
    system = system_of(args.target)
    records = dict(zip(lowered.layers, get_value(job, args.records, list[BlockRecord]), strict=True))
    profiles = get_value(job, args.profiles, WeightProfiles)
    return Pricer(program_of(lowered, system, args.keep_input, rewrite), system, records, profiles)


def _built(job: Job, candidate: Candidate) -> Built:
    return Built(put_value(job, candidate), candidate.score)
