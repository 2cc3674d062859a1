"""What the store remembers, as queries return it. Times are in UTC."""

import math
from datetime import datetime
from typing import Literal, get_args

from msgspec import Struct

from farm.spec.build import Checks, Estimator, FrontPoint, Layer, Placement, Repair, Rival, Scheduler
from farm.spec.file_kinds import FileKind
from farm.spec.jobs import Cause
from farm.spec.target import Target

Status = Literal["ok", "no_fit", "failed", "cancelled"]
State = Literal["queued", "running", "waiting", Status]
UNFINISHED = ("queued", "running", "waiting")

# Where cycles were counted, most trusted first: on silicon, or on Arm's Fixed Virtual Platform.
Source = Literal["board", "fvp"]
SOURCES: tuple[Source, ...] = get_args(Source)

NO_RUN = "(no earlier run)"
SHORT_ID = 10  # digits of an artifact's id that tables show

# Fields of Entry. Cycles are ordered within each estimator.
SORT_KEYS = {
    "model": ("model", "target"),
    "target": ("target", "model"),
    "cycles": ("cycles_by", "cycles"),
    "latency": ("latency_order",),
    "sram": ("sram_bytes",),
    "flash": ("flash_bytes",),
    "newest": ("request_id",),
}


class Result(Struct, frozen=True, kw_only=True):
    """The answer to a build or tune request. The figures are None unless the status is "ok"."""

    model: str
    target: str
    status: State
    error: str | None = None
    cause: Cause | None = None
    cached: bool
    artifact: str | None = None
    path: str | None = None
    latency_ms: float | None = None  # this and the next four are as in Timing
    npu_ms: float | None = None
    cpu_ms: float | None = None
    cpu_cycles: int | None = None
    unpriced: tuple[str, ...] = ()
    cycles: int | None = None
    first_cycles: int | None = None
    cycles_by: Estimator | None = None
    board_cycles: int | None = None
    fvp_cycles: int | None = None
    arena_bytes: int | None = None
    fast_scratch_bytes: int | None = None
    sram_bytes: int | None = None
    flash_bytes: int | None = None
    reserve_bytes: int | None = None
    resident_bytes: int | None = None
    shared_sram_bytes: int | None = None
    npu_ops: int | None = None
    cpu_ops: int | None = None
    scheduled_by: Scheduler | None = None
    checks: Checks | None = None
    input_overwritten: bool | None = None
    notes: tuple[str, ...] = ()
    repairs: tuple[Repair, ...] = ()
    against_vela: Rival | None = None
    accuracy: float | None = None  # this and the next three are as in Evaluation, if the request had data
    source_accuracy: float | None = None
    agreement: float | None = None
    output_error: float | None = None
    front: tuple[FrontPoint, ...] = ()
    block_configs_reused: int | None = None
    block_configs_computed: int | None = None
    batch: int
    job: int


class Entry(Struct, frozen=True, gc=False):
    """What came of one model on one target. From `artifact` on, all is None if there is no build."""

    request_id: int
    requested_at: datetime
    model: str
    target: str
    mode: str
    options: str  # JSON
    status: State
    error: str | None
    model_sha256: str | None
    target_id: str | None
    toolchain: str
    artifact: str | None
    build_id: int | None  # the row of `artifacts`, which has one for each job that arrived at these bytes
    cycles: int | None
    cycles_by: Estimator | None
    board_cycles: int | None
    fvp_cycles: int | None
    sram_bytes: int | None
    arena_bytes: int | None
    fast_scratch_bytes: int | None
    flash_bytes: int | None
    reserve_bytes: int | None
    npu_ops: int | None
    cpu_ops: int | None
    scheduled_by: Scheduler | None
    first_cycles: int | None = None
    resident_bytes: int | None = None
    shared_sram_bytes: int | None = None
    # As in Timing. A build from before these were estimated has none of them.
    latency_ms: float | None = None
    npu_ms: float | None = None
    cpu_ms: float | None = None
    cpu_cycles: int | None = None
    unpriced: tuple[str, ...] | None = None
    # As in Evaluation: on the request's data set, or else on the one that the artifact was last scored on.
    data_id: str | None = None
    accuracy: float | None = None
    source_accuracy: float | None = None
    agreement: float | None = None
    output_error: float | None = None

    @property
    def short_id(self) -> str:
        return (self.artifact or "")[:SHORT_ID]

    @property
    def latency_order(self) -> float:
        return self.latency_ms or math.inf

    @property
    def build(self) -> int:
        assert self.build_id is not None
        return self.build_id

    def measured(self, source: Source) -> int | None:
        return self.board_cycles if source == "board" else self.fvp_cycles


class Run(Struct, frozen=True):
    """One sweep of a manifest."""

    id: int
    name: str
    created_at: datetime
    entries: tuple[Entry, ...]

    @property
    def label(self) -> str:
        return f"{self.name}@{self.id}" if self.id else NO_RUN

    @property
    def finished(self) -> bool:
        return not any(entry.status in UNFINISHED for entry in self.entries)


class Measurement(Struct, frozen=True):
    artifact: str
    cycles: int
    source: Source = "board"
    target: str | None = None  # needed only if several targets led to the same bytes


class Detail(Struct, frozen=True):
    """All that is known about one artifact."""

    entry: Entry
    target: Target
    vela_version: str
    litert_version: str
    built_at: datetime
    built_by: str | None  # the worker
    checks: Checks
    input_overwritten: bool
    notes: tuple[str, ...]
    front: tuple[FrontPoint, ...]
    placements: tuple[Placement, ...]
    layers: tuple[Layer, ...]
    repairs: tuple[Repair, ...] = ()
    against_vela: Rival | None = None
    source_kind: FileKind = "tflite"


class Yardsticks(Struct, frozen=True):
    """What a run's report sets a build's cycles against."""

    core_clock: float
    against_vela: Rival | None


class Highlights(Struct, frozen=True):
    entry: Entry
    slowest: Layer | None
    on_cpu: tuple[Placement, ...]


class LayerRow(Struct, frozen=True):
    entry: Entry
    layer: Layer


class LayerCost(Struct, frozen=True, gc=False):
    """The part of a layer that comparisons need."""

    subgraph: int
    index: int
    operator: str
    name: str
    cycles: int
    sram_bytes: int


class Schedule(Struct, frozen=True):
    name: str
    manifest: str  # an absolute path
    cron: str
    next_at: datetime
    last_run: int | None = None
    last_error: str | None = None


class Rows(Struct, frozen=True):
    """The answer to a user's SQL."""

    columns: tuple[str, ...]
    rows: list[tuple[object, ...]]
