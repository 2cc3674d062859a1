"""Weights that stay in the arena between inferences: how much room they get, and which they are."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from msgspec.structs import replace

from workers.npu.commands import ARENA, Span
from workers.npu.emit.ranges import bounds
from workers.npu.rounding import round_down, round_up
from workers.pipeline.cascade.pricing import Pricer
from workers.pipeline.cascade.proposals import Proposal, allocate_outline
from workers.pipeline.cascade.schedule import Schedule, SliceEncodings, aligned, planner_of, schedule_of
from workers.pipeline.cascade.steps import Outline, Step
from workers.pipeline.cascade.transfers.playback import TransferPlanner, Transfers
from workers.pipeline.cascade.weights import WeightSlice
from workers.pipeline.ir.buffers import ALIGNMENT
from workers.pipeline.ir.parts import CONSTANT, Part

PartWeights = tuple[Span, ...]  # the weights of a Part in the lowering
SizeOf = Callable[[Part, WeightSlice], int]


class Room(NamedTuple):
    """Limits on a schedule's bytes of the arena."""

    total: int
    passing: int  # for feature maps and prefetching
    resident: int


class _Split(NamedTuple):
    """One way to spend a Room."""

    outline: Outline
    planner: TransferPlanner
    capacity: int
    transfers: Transfers


def resident_schedule(proposals: Sequence[Proposal], room: Room, pricer: Pricer) -> Schedule:
    """The quickest split that is found. Proposals were planned with no weights resident, so each is first
    tried as it is, and the best are then spelt out again for the weights that they keep."""

    def expected_size(part: Part, piece: WeightSlice) -> int:
        return pricer.expected_bytes(part, piece.channels)

    options, encodings = pricer.options, SliceEncodings(pricer.program)
    planners = [planner_of(each, expected_size, pricer) for each in proposals]
    constants = _resident_constants(min(planners, key=lambda each: each.memory.sizes[ARENA]), room, pricer)
    taken = sum(each.length for each in constants)
    room = Room(room.total - taken, room.passing, room.resident - taken)
    rough = [
        _best_split(each.outline, planner, room, set())
        for each, planner in zip(proposals, planners, strict=True)
    ]
    finalists = sorted(rough, key=_merit)[: options.resident_finalists]
    refitted = min((_refitted(each, room, expected_size, pricer) for each in finalists), key=_merit)
    outline, sequence, memory = refitted.outline, refitted.planner.sequence, refitted.planner.memory
    best = _best_split(
        outline, TransferPlanner(sequence, memory, encodings.size, pricer), room, _kept_whole(refitted)
    )
    from_top = best.planner.plan(best.capacity, True, best.transfers.resident)
    transfers = min(best.transfers, from_top, key=lambda each: each.cycles)
    return _with_constants(schedule_of(best.planner, transfers, encodings, pricer.program), constants)


def _resident_constants(smallest: TransferPlanner, room: Room, pricer: Pricer) -> list[Span]:
    """Of the tables, constant operands and scales that are apart from weights, the shortest that fit."""
    spans: set[Span] = set()
    for part in pricer.program.parts():
        operands = (view for view, tensor in zip(part.views, part.tensors, strict=True) if tensor == CONSTANT)
        scales = part.kernel.scales if part.scales_apart or not part.kernel.weights else ()
        spans.update(map(aligned, filter(None, (part.table, *map(bounds, operands), *scales))))
    spare = min(room.total - round_up(smallest.memory.sizes[ARENA], ALIGNMENT), room.resident)
    most = max(spare * pricer.options.constants_share, spare - sum(smallest.sizes.values()))
    ordered = sorted((each for each in spans if each.length), key=lambda each: (each.length, each))
    ends = accumulate(each.length for each in ordered)
    return [span for span, end in zip(ordered, ends, strict=True) if end <= most]


def _with_constants(schedule: Schedule, constants: list[Span]) -> Schedule:
    if not constants:
        return schedule
    start = round_up(schedule.region_sizes[ARENA], ALIGNMENT)
    *addresses, end = accumulate((each.length for each in constants), initial=start)
    return dataclasses.replace(
        schedule,
        region_sizes={ARENA: end},
        fast_bytes=[each + end - start for each in schedule.fast_bytes],
        resident_constants=dict(zip(constants, addresses, strict=True)),
    )


def _merit(split: _Split) -> tuple[bool, float, int]:
    return split.planner.memory.sizes[ARENA] > split.capacity, split.transfers.cycles, split.capacity


def _best_split(outline: Outline, planner: TransferPlanner, room: Room, first: set[PartWeights]) -> _Split:
    """Of the divisions of the spare memory between prefetching and resident weights, `first` among them."""
    least, most = round_up(planner.memory.sizes[ARENA], ALIGNMENT), min(room.passing, room.total)
    weights = sum(planner.sizes.values())
    if least + weights <= room.total and weights <= room.resident:
        return _Split(outline, planner, most, planner.plan(least, resident=planner.sizes.keys()))
    # Memory that resident weights may not take is free for prefetching.
    least = min(max(least, room.total - room.resident), most)
    best = None
    for share in planner.options.prefetch_shares:
        capacity = round_down(int(least + share * (most - least)), ALIGNMENT)
        if best and capacity == best.capacity:
            continue
        spare = min(room.total - capacity, room.resident)
        split = _Split(outline, planner, capacity, _with_residents(planner, capacity, spare, first))
        if best and _merit(split) >= _merit(best):
            break
        best = split
    assert best
    return best


def _with_residents(
    planner: TransferPlanner, capacity: int, spare: int, first: set[PartWeights]
) -> Transfers:
    """Fill the spare bytes with the weights that stall the longest for their size.

    Keeping some leaves the port free to prefetch others, so the stalls are found again after each round.
    """
    by_part: dict[PartWeights, list[WeightSlice]] = {}
    for piece in planner.sizes:
        by_part.setdefault(piece.streams, []).append(piece)
    sizes = {streams: sum(map(planner.sizes.__getitem__, pieces)) for streams, pieces in by_part.items()}
    kept: set[WeightSlice] = set()
    used = 0

    def keep(streams: PartWeights) -> None:
        """As many slices as fit. The first are the best, since nothing of their own layer hides them."""
        nonlocal used
        for piece in by_part[streams]:
            if piece not in kept and used + planner.sizes[piece] <= spare:
                kept.add(piece)
                used += planner.sizes[piece]

    for streams in sorted(first & sizes.keys(), key=lambda each: (sizes[each], each)):
        keep(streams)
    for left in range(planner.options.resident_rounds, 0, -1):
        stalls, goal = _stalls(planner, planner.plan(capacity, resident=kept)), used + (spare - used) / left
        for streams in sorted(sizes, key=lambda each: -stalls[each] / sizes[each]):
            if used < goal:
                keep(streams)
    return planner.plan(capacity, resident=kept)


def _stalls(planner: TransferPlanner, transfers: Transfers) -> Counter[PartWeights]:
    """The cycles that the users of each Part's weights take beyond what they would with those at hand."""
    stalls: Counter[PartWeights] = Counter()
    steps = [
        (position, step) for position, step in enumerate(planner.sequence.steps) if isinstance(step, Step)
    ]
    for (position, step), (start, end) in zip(steps, pairwise([0, *transfers.kernel_ends]), strict=True):
        if step.weights and step.weights not in transfers.resident:
            stalls[step.weights.streams] += round(end - start - planner.buffered[position].body)
    return stalls


def _kept_whole(split: _Split) -> set[PartWeights]:
    kept = split.transfers.resident
    return {each.streams for each in kept} - {
        each.streams for each in split.planner.sizes if each not in kept
    }


def _refitted(split: _Split, room: Room, size_of: SizeOf, pricer: Pricer) -> _Split:
    """Weights that stay need no slices and no buffers, and suit other blocks. Those that are read where
    they lie are also tried in slices, so that a part of them can stay."""
    whole = _kept_whole(split)
    aware = pricer.with_resident(whole)
    tried = [split]
    for outline in dict.fromkeys(_outlines(split, whole, room, aware)):
        allocated = allocate_outline(outline, {ARENA: 0}, pricer.options.effort, aware)
        planner = TransferPlanner(allocated.sequence, allocated.memory, size_of, aware)
        tried.append(_best_split(allocated.outline, planner, room, whole))
    return min(tried, key=_merit)


def _outlines(split: _Split, whole: set[PartWeights], room: Room, pricer: Pricer) -> Iterator[Outline]:
    plans, unsliced = list(split.outline.plans), {}
    for number, plan in enumerate(plans):
        part, *others = plan.nodes(pricer)
        if isinstance(part, Part) and not others and not plan.stripes:
            if part.streams in whole:
                plans[number] = replace(plan, slice_depth=0)
            elif not plan.slice_depth and pricer.slice_depths(part):
                unsliced[number] = part
    yield replace(split.outline, plans=tuple(plans))

    spare = min(room.total - split.capacity, room.resident)
    spare -= sum(map(split.planner.sizes.__getitem__, split.transfers.resident))
    if unsliced:
        stalls = _stalls(split.planner, split.transfers)
        number, part = max(unsliced.items(), key=lambda each: stalls[each[1].streams])
        if depths := [
            each for each in pricer.slice_depths(part) if pricer.slice_bytes(part, each)[0] <= spare
        ]:
            plans[number] = replace(plans[number], slice_depth=depths[-1])
            yield replace(split.outline, plans=tuple(plans), reserves_weights=False)
