"""What the compiler knows about an artifact."""

from typing import Literal

from msgspec import Struct

Shape = tuple[int, ...]
# "vela" is Regor's own estimate; "stream" is ours, read from the commands. They are never compared.
Estimator = Literal["vela", "stream"]
Scheduler = Literal["vela", "farm"]
Bound = Literal["macs", "output", "sram", "flash"]


class Check(Struct, frozen=True):
    result: Literal["pass", "fail", "skipped"]
    reason: str


class Checks(Struct, frozen=True):
    hazards: Check
    schedule: Check
    reference: Check


class Footprint(Struct, frozen=True):
    arena_bytes: int
    fast_scratch_bytes: int
    sram_bytes: int
    flash_bytes: int
    resident_bytes: int = 0  # of the arena: weights that stay between inferences


class Placement(Struct, frozen=True):
    """Where one operator of the source model runs."""

    subgraph: int
    index: int
    operator: str  # TFLite's name, such as "CONV_2D"
    name: str  # of its first output tensor
    where: Literal["npu", "rewritten", "folded", "cpu"]
    rule: str | None = None
    reason: str | None = None  # why it is on the CPU, or that its rewrite is not exact
    advice: str | None = None
    segment: int | None = None  # NPU and CPU segments, numbered together in running order


class Layer(Struct, frozen=True):
    """The NPU work of one operator of the source model."""

    subgraph: int
    index: int
    operator: str
    name: str
    input_shape: Shape
    output_shape: Shape
    macs: int
    cycles: int
    sram_bytes: int  # in use while it runs
    bound: Bound
    block: tuple[int, int, int] | None = None  # output block: height, width, depth
    cascade: int | None = None


class FrontPoint(Struct, frozen=True):
    """One trade of memory for time that a tune found."""

    sram_bytes: int
    arena_bytes: int
    cycles: int
    scheduled_by: Scheduler
    label: str = ""  # for Vela's points, the options that give it


class Repair(Struct, frozen=True):
    """A change without which Vela's build was wrong, or did not come about."""

    kind: Literal["stream", "copy", "rule", "cpu"]
    operator: str = ""  # of the source model, by TFLite's name; a stream's repair has none
    name: str = ""  # of its first output tensor
    rule: str | None = None


class Rival(Struct, frozen=True):
    """Vela's best build for the same request: the same operators on the NPU, limits, goal and estimator."""

    label: str  # the options that give it
    cycles: int
    sram_bytes: int
    arena_bytes: int
    flash_bytes: int
    fits: bool  # if none of Vela's does, this is the nearest
    printed_cycles: int | None  # by Vela's own estimator
    shared_sram_bytes: int | None = None  # of Vela's builds of all the models that take turns


class Timing(Struct, frozen=True):
    """One inference, by our estimates. The CPU's figures and the sum are None while anything is unpriced."""

    npu_ms: float
    cpu_cycles: int | None = None
    cpu_ms: float | None = None
    latency_ms: float | None = None
    unpriced: tuple[str, ...] = ()  # the kinds of CPU operator that have no estimate


class Placed(Struct, frozen=True):
    """The operators of a source model, each with where it runs."""

    placements: tuple[Placement, ...]

    @property
    def cpu_ops(self) -> int:
        return sum(placement.where == "cpu" for placement in self.placements)

    @property
    def npu_ops(self) -> int:
        return sum(placement.where in ("npu", "rewritten") for placement in self.placements)


class BuildFacts(Placed, frozen=True):
    footprint: Footprint
    reserve_bytes: int
    cycles: int
    cycles_by: Estimator
    scheduled_by: Scheduler
    checks: Checks
    layers: tuple[Layer, ...]
    input_overwritten: bool
    notes: tuple[str, ...] = ()  # sentences for the user: repairs, --int-io scales, why Vela's schedule won
    front: tuple[FrontPoint, ...] = ()
    repairs: tuple[Repair, ...] = ()  # `notes` says why each was made, and what they cost
    against_vela: Rival | None = None
    timing: Timing | None = None
    data_id: str | None = None  # of the data set that its request had it scored on
    loading_cycles: int = 0  # which the first inference takes beyond `cycles`
    shared_sram_bytes: int | None = None  # of all the models that it takes turns with, and their reserves

    @property
    def first_cycles(self) -> int:
        return self.cycles + self.loading_cycles


class Build(Struct, frozen=True):
    artifact: bytes
    facts: BuildFacts
