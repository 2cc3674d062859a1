"""What `farm check` finds: where each operator of a model runs."""

from typing import Literal

from msgspec import Struct

from farm.spec.build import Placement

MAX_MODEL_BYTES = 256 << 20


class Segment(Struct, frozen=True):
    """Operators that run one after another on the same processor."""

    index: int
    where: Literal["npu", "cpu"]
    operators: tuple[Placement, ...]


class Partition(Struct, frozen=True):
    placements: tuple[Placement, ...]
    notes: tuple[str, ...] = ()

    @property
    def cpu_ops(self) -> int:
        return sum(placement.where == "cpu" for placement in self.placements)

    @property
    def npu_ops(self) -> int:
        return sum(placement.where in ("npu", "rewritten") for placement in self.placements)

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
