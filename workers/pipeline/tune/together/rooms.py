"""How a group's SRAM might be divided between the shared arena and each model's resident weights."""

from collections.abc import Sequence
from typing import NamedTuple

from workers.npu.rounding import round_down, round_up
from workers.pipeline.cascade.front import Point
from workers.pipeline.cascade.residency import Room
from workers.pipeline.ir.buffers import ALIGNMENT

_SIZES_TRIED = 2  # of the shared part, by estimate; each costs a codegen for every model
_ENCODING_MARGIN = 1.03  # other blocks and slices make the weights a little longer than the lowering's


class Bidder(NamedTuple):
    """A model that can keep weights."""

    points: Sequence[Point]
    weight_bytes: int
    unstalled_cycles: int

    def cycles(self, passing: int) -> int:
        return min(each.cycles for each in self.points if each.fast_bytes <= passing)


def rooms(bidders: Sequence[Bidder], least: int, spare: int, cycles_per_byte: float) -> list[list[Room]]:
    """For each bidder, the Rooms worth trying. The shared part is at least `least`, out of `spare` bytes.

    While a model waits for its weights, a resident byte saves it as much as it would save any other. So each
    first gets a share of what would end its waiting, and then a share of the rest of its weights.
    """
    least = max(least, *(each.points[0].fast_bytes for each in bidders))
    wholes = [each.weight_bytes * _ENCODING_MARGIN for each in bidders]

    def needs(passing: int) -> list[float]:
        stalls = (max(each.cycles(passing) - each.unstalled_cycles, 0) for each in bidders)
        return [min(stall / cycles_per_byte, whole) for stall, whole in zip(stalls, wholes, strict=True)]

    def estimate(passing: int) -> float:
        saved = min(spare - passing, sum(needs(passing))) * cycles_per_byte
        return sum(each.cycles(passing) for each in bidders) - saved

    def shares(passing: int) -> list[float]:
        first = _scaled(needs(passing), spare - passing)
        rest = _scaled(
            [whole - each for whole, each in zip(wholes, first, strict=True)], spare - passing - sum(first)
        )
        return [a + b for a, b in zip(first, rest, strict=True)]

    sizes = {
        round_up(size, ALIGNMENT)
        for size in (least, *(point.fast_bytes for each in bidders for point in each.points))
    }
    best = sorted((each for each in sizes if least <= each < spare), key=lambda each: (estimate(each), -each))
    best = best[:_SIZES_TRIED]
    if (beside_all := round_down(int(spare - sum(wholes)), ALIGNMENT)) >= least:
        best = [min(beside_all, max(sizes)), *best[:1]]
    splits = [(passing, shares(passing)) for passing in best]
    # Weights come in lumps, so one model may do more with all of the room than each does with a share.
    splits += [(passing, [min(each, spare - passing) for each in wholes]) for passing in best[:1]]
    return [
        list(dict.fromkeys(_room(passing, allotted[number]) for passing, allotted in splits))
        for number in range(len(bidders))
    ]


def _scaled(sizes: list[float], most: float) -> list[float]:
    return [each * min(max(most, 0) / max(sum(sizes), 1), 1) for each in sizes]


def _room(passing: int, resident: float) -> Room:
    size = round_down(int(resident), ALIGNMENT)
    return Room(passing + size, passing, size)
