"""What `farm check` finds: where each operator of a model runs."""

from typing import Literal

from msgspec import Struct

from farm.spec.build import Placed, Placement

MAX_MODEL_BYTES = 256 << 20


class Segment(Struct, frozen=True):
    """Operators that run one after another on the same processor."""

    index: int
    where: Literal["npu", "cpu"]
    operators: tuple[Placement, ...]


class Partition(Placed, frozen=True):
    notes: tuple[str, ...] = ()

    @property
    def segments(self) -> list[Segment]:
        members: dict[int, list[Placement]] = {}
        for placement in self.placements:
            if placement.segment is not None:
                members.setdefault(placement.segment, []).append(placement)
        return [
            Segment(index, "cpu" if operators[0].where == "cpu" else "npu", tuple(operators))
            for index, operators in sorted(members.items())
        ]
