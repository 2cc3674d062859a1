"""Covering a program with plans: the least memory, and the fewest cycles within each budget."""

from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers.pipeline.cascade.demands import Demand, Plan
from workers.pipeline.cascade.plans import Planner
from workers.pipeline.ir.box import Integers

Floats = NDArray[np.float64]


class Cover(NamedTuple):
    """Plans that follow one another from the start of a program to its end."""

    plans: tuple[Plan, ...]
    cycles: float
    fast_bytes: int
    slow_bytes: int


class PlanTable:
    """All of a program's plans, for one choice of where whole tensors are kept."""

    def __init__(self, planner: Planner, saving_from: int) -> None:
        self.saving_from, self._options = saving_from, planner.pricer.options
        self._dma_rate = planner.pricer.dma_rate
        # A cut is a position at which plans may end. For each: those plans, their demands as arrays, and the
        # cuts at which they start.
        self._plans: list[list[Plan]] = []
        self._demands: list[Demand] = []
        self._starts: list[Integers] = []
        self._striped: list[list[int]] = []  # the positions of the plans that are
        cuts = {0: 0}
        for stop, found in planner.plans(saving_from):
            self._plans.append([plan for plan, _ in found])
            figures = np.fromiter(chain.from_iterable(demand for _, demand in found), float)
            self._demands.append(Demand(*figures.reshape(len(found), -1).T))
            self._starts.append(np.array([cuts[plan.start] for plan, _ in found]))
            self._striped.append([index for index, (plan, _) in enumerate(found) if plan.stripes])
            cuts[stop] = len(cuts)

    def least_fast_bytes(self) -> int:
        peaks = np.zeros(len(self._demands) + 1)
        for cut, (starts, demand) in enumerate(zip(self._starts, self._demands, strict=True), 1):
            peaks[cut] = np.maximum(peaks[starts], demand.fast_bytes + demand.weight_room).min()
        return int(peaks[-1])

    def least_slow_bytes(self, fast_budgets: Floats) -> Floats:
        peaks = np.zeros((len(self._demands) + 1, len(fast_budgets)))
        for cut, (starts, demand) in enumerate(zip(self._starts, self._demands, strict=True), 1):
            fits = (demand.fast_bytes + demand.weight_room)[:, None] <= fast_budgets
            needed = np.maximum(peaks[starts], demand.slow_bytes[:, None])
            peaks[cut] = np.where(fits, needed, np.inf).min(axis=0)
        return peaks[-1, :]

    def lean_cover(self, budget: float) -> Cover:
        """A cover within the budget whose plans keep well below it wherever they can."""
        (cover,) = self.covers(
            np.array([budget]), np.array([np.inf]), crowding_cost=self._options.crowding_cost
        )
        assert cover
        return cover

    def covers(
        self, fast_budgets: Floats, slow_budgets: Floats, crowding_cost: float = 0, striped: bool = True
    ) -> list[Cover | None]:
        """The quickest cover within each pair of budgets, all worked out at once."""
        shape = len(self._demands) + 1, len(self._options.prefetch_values), len(fast_budgets)
        cycles, prefetched, choices = np.zeros(shape), np.zeros(shape), np.zeros(shape, int)
        budgets = np.arange(len(fast_budgets))
        for cut, (starts, demands) in enumerate(zip(self._starts, self._demands, strict=True), 1):
            demand = Demand(*(column[:, None, None] for column in demands))
            room = fast_budgets - demand.fast_bytes
            taken, ahead = self._run(demand, room, prefetched[starts])
            if crowding_cost:
                crowding = demand.weight_room - room + self._options.crowded_share * fast_budgets
                taken += crowding_cost * np.maximum(crowding, 0)
            fits = (demand.weight_room <= room) & (demand.slow_bytes <= slow_budgets)
            if not striped:
                fits[self._striped[cut - 1]] = False
            totals = np.where(fits, cycles[starts] + taken, np.inf).reshape(-1, len(budgets))
            ahead = ahead.reshape(totals.shape)
            for path, value in enumerate(self._options.prefetch_values):
                best = choices[cut, path] = (totals - value * ahead / self._dma_rate).argmin(axis=0)
                cycles[cut, path], prefetched[cut, path] = totals[best, budgets], ahead[best, budgets]
        return [self._trace(choices[:, :, each], cycles[-1, :, each]) for each in budgets]

    def _run(self, demand: Demand, room: Floats, prefetched: Floats) -> tuple[Floats, Floats]:
        """A plan's cycles, and the bytes of later weights that are in memory when it ends.

        The DMA is taken as a steady flow, which runs ahead into whatever room the feature maps leave.
        """
        prefetched = np.minimum(prefetched, room)
        stall = np.maximum(demand.fetched_first - prefetched, 0) / self._dma_rate
        missing = np.maximum(demand.fetched - prefetched, 0) / self._dma_rate
        fetch_bound = np.maximum(missing + demand.cycles_after_last, missing + demand.constants_port)
        taken = np.maximum(demand.cycles + stall, fetch_bound)
        # Free memory is in pieces, so a copy that would take much of it seldom starts early.
        early = np.minimum(demand.fetched_first, prefetched)
        awkwardness = early * demand.fetched_first / np.maximum(room, 1) / self._dma_rate
        ahead = prefetched - demand.fetched + (taken - demand.constants_port) * self._dma_rate
        return taken + awkwardness + self._options.port_price * demand.constants_port, np.maximum(
            np.minimum(ahead, room - demand.fetched_last), 0
        )

    def _trace(self, choices: Integers, totals: Floats) -> Cover | None:
        if np.isinf(totals.min()):
            return None
        cut, path = len(self._demands), int(totals.argmin())
        plans, fast, slow = [], 0, 0
        while cut:
            demands = self._demands[cut - 1]
            index, path = divmod(int(choices[cut, path]), len(self._options.prefetch_values))
            plans.append(self._plans[cut - 1][index])
            fast = max(fast, int(demands.fast_bytes[index] + demands.weight_room[index]))
            slow = max(slow, int(demands.slow_bytes[index]))
            cut = self._starts[cut - 1][index]
        return Cover(tuple(reversed(plans)), float(totals.min()), fast, slow)
