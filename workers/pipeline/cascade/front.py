"""The Pareto front of memory and cycles among our own schedules. It serves every budget."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from workers.npu.commands import ARENA, CACHE
from workers.npu.rounding import round_up
from workers.pipeline.cascade.options import SearchOptions
from workers.pipeline.cascade.plans import Planner
from workers.pipeline.cascade.pricing import Pricer
from workers.pipeline.cascade.proposals import Allocated, Proposal, allocate_outline
from workers.pipeline.cascade.search import Cover, Floats, PlanTable
from workers.pipeline.cascade.steps import Outline
from workers.pipeline.cascade.storage import saving_thresholds
from workers.pipeline.cascade.transfers.playback import TransferPlanner
from workers.pipeline.cascade.weights import WeightSlice
from workers.pipeline.ir.buffers import ALIGNMENT
from workers.pipeline.ir.parts import Part

# The covers are dealt into these, for as many cores. Each plans the whole Program again, so more gain little.
SHARES = (0, 1)


class Point(Struct, frozen=True):
    """A proposal, with weights prefetched into as much fast memory as `fast_bytes`."""

    proposal: int
    fast_bytes: int
    least_fast_bytes: int  # that the proposal can do with
    arena_bytes: int  # the same as `fast_bytes`, unless there is a dedicated cache
    cycles: int
    kernels: int
    rewrite: str = ""  # of the Program that the proposal is for


class Front(Struct, frozen=True):
    proposals: tuple[Proposal, ...]
    points: tuple[Point, ...]  # by size; not only the best, since a larger budget may reorder them

    def rewrite_of(self, proposal: int) -> str:
        return next(point.rewrite for point in self.points if point.proposal == proposal)


def joined_fronts(fronts: Iterable[tuple[str, Front]]) -> Front:
    """One front from those of a Program's rewrites, by name, or from their shares."""
    proposals: list[Proposal] = []
    points: list[Point] = []
    for rewrite, front in fronts:
        points += [
            replace(each, proposal=each.proposal + len(proposals), rewrite=rewrite) for each in front.points
        ]
        proposals += front.proposals
    return _by_size(proposals, points)


def _by_size(proposals: list[Proposal], points: list[Point]) -> Front:
    points.sort(key=lambda point: (point.fast_bytes, point.arena_bytes, point.cycles))
    return Front(tuple(proposals), tuple(points))


class _Pick(NamedTuple):
    """A cover that was chosen for a budget."""

    cover: Cover
    saving_from: int
    budget: int


def search_front(pricer: Pricer, cache_size: int | None, shares: Sequence[int] = SHARES) -> Front:
    """The fronts of all the shares, joined in order, are the whole one."""
    planner, options = Planner(pricer), pricer.options
    tables = [PlanTable(planner, each) for each in saving_thresholds(pricer.program, pricer.system, options)]
    budgets = _budgets(min(table.least_fast_bytes() for table in tables), cache_size, pricer)
    picks = list(_quickest(tables, budgets, np.full((len(tables), len(budgets)), np.inf)))
    lean: list[_Pick] = []
    if pricer.system.fast_region == CACHE:
        picks += _with_least_arena(tables, budgets[:: -options.least_arena_stride])
    else:
        # A cover that fills the smallest budget in many places leaves the allocator no freedom.
        lean += _leanest(tables, budgets[0])
        picks += lean
        picks += _unstriped(tables[0], budgets, pricer)
    if _is_long(pricer):
        picks = _far_apart(picks, options) + sorted(lean, key=lambda each: each.cover.cycles)[:1]

    def expected_size(part: Part, weights: WeightSlice) -> int:
        # Encoding the weights would take longer than all the rest.
        return pricer.expected_bytes(part, weights.channels)

    proposals: list[Proposal] = []
    points: list[Point] = []
    by_plans: dict[object, list[_Pick]] = {}
    for pick in picks:
        by_plans.setdefault((pick.cover.plans, pick.saving_from), []).append(pick)
    covers = list(by_plans.values())
    for alike in (each for share in shares for each in covers[share :: len(SHARES)]):
        smallest = alike[0].cover.fast_bytes <= int(budgets[0])
        capacities = [0] * smallest + [each.budget for each in alike]
        for allocated in _allocations(alike[0], smallest, pricer):
            transfers = TransferPlanner(allocated.sequence, allocated.memory, expected_size, pricer)
            points += dict.fromkeys(_point(len(proposals), transfers, each) for each in capacities)
            proposals.append(Proposal(allocated.outline, allocated.memory.addresses))
    return _by_size(proposals, points)


def _budgets(least: int, cache_size: int | None, pricer: Pricer) -> Floats:
    """Sizes of fast memory, from the least that might do to enough for whole tensors and all the weights."""
    program, options = pricer.program, pricer.options
    weights = {part.streams for part in program.parts()} if pricer.system.buffers_weights else set()
    most = int(program.live_bytes().max())
    most += int(options.weight_headroom * sum(span.length for streams in weights for span in streams))
    crowding = options.budget_crowding
    if pricer.system.fast_region == CACHE:
        most = most if cache_size is None else min(most, cache_size)
        least, crowding = max(most // options.cache_range, ALIGNMENT), 1
    count = max(options.fewest_budgets, min(options.most_budgets, options.node_visits // len(program.nodes)))
    ladder = least * (max(most, least) / least) ** (np.linspace(0, 1, count) ** crowding)
    ladder = np.minimum(round_up(ladder.round(), ALIGNMENT), max(most, least))
    if pricer.system.fast_region != CACHE:
        return np.unique(ladder)
    for size in options.usual_caches:
        if least < size < most:
            ladder[np.abs(ladder[:-1] - size).argmin()] = size
    return np.unique(np.append(ladder, 0))


def _quickest(tables: list[PlanTable], budgets: Floats, slow_budgets: Floats) -> Iterator[_Pick]:
    covers = [table.covers(budgets, slow) for table, slow in zip(tables, slow_budgets, strict=True)]
    for budget, *options in zip(budgets, *covers, strict=True):
        found = [
            _Pick(cover, table.saving_from, int(budget))
            for cover, table in zip(options, tables, strict=True)
            if cover
        ]
        if found:
            yield min(found, key=lambda each: each.cover.cycles)


def _with_least_arena(tables: list[PlanTable], budgets: Floats) -> Iterator[_Pick]:
    least = np.min([table.least_slow_bytes(budgets) for table in tables], axis=0)
    return _quickest(tables, budgets, np.tile(least, (len(tables), 1)))


def _leanest(tables: list[PlanTable], budget: float) -> Iterator[_Pick]:
    for table in tables:
        if table.least_fast_bytes() <= budget:
            cover = table.lean_cover(budget)
            yield _Pick(cover, table.saving_from, int(budget))


def _unstriped(table: PlanTable, budgets: Floats, pricer: Pricer) -> Iterator[_Pick]:
    """A second opinion wherever whole tensors fit. The search can overrate a cascade, and these are cheap."""
    whole = int(pricer.program.live_bytes().max())
    budgets = np.append(whole, budgets[budgets > whole])
    for budget, cover in zip(
        budgets, table.covers(budgets, np.full(len(budgets), np.inf), striped=False), strict=True
    ):
        if cover:
            yield _Pick(cover, table.saving_from, int(budget))


def _is_long(pricer: Pricer) -> bool:
    return len(pricer.program.nodes) > pricer.options.long_program


def _far_apart(picks: list[_Pick], options: SearchOptions) -> list[_Pick]:
    """The smallest, and those that are much quicker or need less of a separate arena than any smaller one."""
    kept: list[_Pick] = []
    for pick in sorted(picks, key=lambda each: (each.cover.fast_bytes, each.cover.cycles)):
        if not any(
            each.cover.cycles <= pick.cover.cycles * options.long_program_gain
            and each.cover.slow_bytes <= pick.cover.slow_bytes
            for each in kept
        ):
            kept.append(pick)
    return kept


def _allocations(pick: _Pick, smallest: bool, pricer: Pricer) -> Iterator[Allocated]:
    """A cover allocated with room for its weights. The smallest comes also without, if that is smaller."""
    cover, fast = pick.cover, pricer.system.fast_region
    goals = {ARENA: cover.slow_bytes} | {fast: 0 if smallest else pick.budget}
    effort = pricer.options.effort_for_smallest if smallest else pricer.options.effort
    reserving = allocate_outline(Outline(cover.plans, pick.saving_from), goals, effort, pricer)
    yield reserving
    if smallest and reserving.sequence.reservations and not _is_long(pricer):
        bare = allocate_outline(
            Outline(cover.plans, pick.saving_from, reserves_weights=False), goals, effort, pricer
        )
        if bare.memory.sizes[fast] < reserving.memory.sizes[fast]:
            yield bare


def _point(proposal: int, planner: TransferPlanner, capacity: int) -> Point:
    transfers, sizes, fast = planner.plan(capacity), planner.memory.sizes, planner.system.fast_region
    arena = transfers.fast_bytes if fast == ARENA else sizes[ARENA]
    return Point(
        proposal, transfers.fast_bytes, sizes[fast], arena, round(transfers.cycles), len(planner.kernels)
    )
