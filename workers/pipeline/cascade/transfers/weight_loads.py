"""The copies of weights that a schedule could make, and the memory that is kept for them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from workers.pipeline.cascade.steps import Step, StepSequence
from workers.pipeline.cascade.transfers.free_space import FreeSpace
from workers.pipeline.cascade.weights import WeightSlice
from workers.pipeline.ir.parts import Barrier, Part


@dataclass(eq=False)
class WeightLoad:
    piece: WeightSlice
    size: int
    steps: list[int]  # that use it
    claim: int | None = None  # on memory that is kept from earlier loads, if the schedule counts on this one
    address: int = 0
    free_from: int = 0  # the first step during which it takes memory
    saved: float | None = None  # the cycles that its kernels gain by it, once they have been added up
    blocked_until: int = -1  # it is known to find no room from any earlier step


def weight_loads(
    sequence: StepSequence,
    homes: list[int],
    sizes: Mapping[WeightSlice, int],
    space: FreeSpace,
    resident: Collection[WeightSlice],
) -> list[WeightLoad]:
    """The possible copies of weights, in order of first use. `homes` are the addresses of the reservations.

    Parts that share a slice share one copy if memory is free from its first use to its last.
    """
    reserved = {
        step: (reservation, address)
        for reservation, address in zip(sequence.reservations, homes, strict=True)
        for step in reservation.loads
    }

    def own_load(piece: WeightSlice, steps: list[int]) -> WeightLoad:
        if steps[0] not in reserved:
            return WeightLoad(piece, sizes[piece], steps)
        reservation, address = reserved[steps[0]]
        first = max(reservation.first, steps[0] - 1)
        return WeightLoad(piece, sizes[piece], steps, space.take(first, steps[-1], address, reservation.size))

    users = [each for each in _users(sequence) if each[0] not in resident]
    loads = [own_load(piece, steps[0]) for piece, steps in users if len(steps) == 1]
    apart = []
    for piece, steps in sorted((each for each in users if len(each[1]) > 1), key=lambda each: -len(each[1])):
        joint = sorted(step for own in steps for step in own)
        address = space.find(joint[0], joint[-1], sizes[piece])
        if address is None:
            apart += [(piece, own) for own in steps]
        else:
            loads.append(
                WeightLoad(piece, sizes[piece], joint, space.take(joint[0], joint[-1], address, sizes[piece]))
            )
    loads += (own_load(*each) for each in apart)
    possible = (
        load
        for load in loads
        if load.claim is not None or space.find(load.steps[0], load.steps[-1], load.size) is not None
    )
    return sorted(possible, key=lambda load: load.steps[0])


def _users(sequence: StepSequence) -> list[tuple[WeightSlice, list[list[int]]]]:
    """For each slice and each command stream, the steps of each Part that uses it."""
    users: dict[tuple[int, WeightSlice], dict[Part, list[int]]] = {}
    stream = 0
    for position, step in enumerate(sequence.steps):
        if isinstance(step, Barrier):
            stream += 1
        elif isinstance(step, Step) and step.weights:
            users.setdefault((stream, step.weights), {}).setdefault(step.part, []).append(position)
    return [(piece, list(by_part.values())) for (_, piece), by_part in users.items()]
