"""The sub-jobs of a tune. Large values pass between them as blobs, and none is told more than it needs."""

from typing import TypeVar

import msgspec
from msgspec import Struct

from farm.spec.options import TuneOptions, VelaOptions
from farm.spec.target import Target
from workers.jobs.context import Job
from workers.npu.workload import Workload
from workers.pipeline.cascade.blocks import BlockRecord, tune_blocks
from workers.pipeline.cascade.front import Front, Point, joined_fronts, search_front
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


class CodegenArgs(Struct, frozen=True):
    search: CascadeArgs
    front: str
    order: Order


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


class Searched(Struct, frozen=True):
    front: str
    points: tuple[Point, ...]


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


def run_cascade(job: Job, args: CascadeArgs) -> Searched:
    lowered, cache_size = get_value(job, args.lowered, Lowered), args.target.cache_size
    front = joined_fronts(
        {each: search_front(_pricer(job, lowered, args, each), cache_size) for each in lowered.rewrites}
    )
    return Searched(put_value(job, front), front.points)


def run_codegen(job: Job, args: CodegenArgs) -> Built:
    lowered = get_value(job, args.search.lowered, Lowered)
    front = get_value(job, args.front, Front)
    pricer = _pricer(job, lowered, args.search, front.rewrite_of(args.order.proposals[0]))
    return _built(job, farm_candidate(lowered, front, args.order, pricer, args.search.target))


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
