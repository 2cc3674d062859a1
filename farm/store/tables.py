"""The tables. A change here needs a migration and a new REVISION. Times are in UTC."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
)

from farm.spec.build import Checks, FrontPoint, Placement, Repair, Rival, Shape
from farm.spec.scores import OutputError
from farm.spec.target import Target
from farm.store.columns import EncodedJson, Id, Json, Now, UserText

REVISION = "0007"

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
    }
)


def required(name: str, *definition: Any, **options: Any) -> Column[Any]:
    return Column(name, *definition, nullable=False, **options)


def owner(name: str, target: str, **options: Any) -> Column[Any]:
    """A reference to the row that this one is deleted with."""
    return required(name, ForeignKey(target, ondelete="CASCADE"), **options)


def created_at() -> Column[Any]:
    return required("created_at", DateTime, default=Now())


# Nothing has a foreign key to a blob, so that a damaged one can be dropped and stored again.
blobs = Table(
    "blobs",
    metadata,
    Column("sha256", Text, primary_key=True),
    required("size", BigInteger),
    required("data", LargeBinary),
)

models = Table(
    "models",
    metadata,
    Column("sha256", Text, primary_key=True),
    required("name", UserText),  # the first that it came under; each request has its own
    required("size", BigInteger),
    created_at(),
)

targets = Table(
    "targets",
    metadata,
    Column("id", Text, primary_key=True),  # the digest of `spec`
    required("accelerator", Text),
    required("spec", Json(Target)),
)

toolchains = Table(
    "toolchains",
    metadata,
    Column("id", Text, primary_key=True),
    required("vela", Text),
    required("litert", Text),
    required("source", Text),  # the digest of our compiler's source files
)

workers = Table(
    "workers",
    metadata,
    Column("name", Text, primary_key=True),
    required("toolchain", Text),
    required("slots", Integer),
    required("local", Boolean),  # a command's own pool, which takes nobody else's jobs
    required("expires_at", DateTime),
    created_at(),
    required("micro", Text, server_default=""),  # its version of tflite-micro
)

# The queues that a worker's one device serves. A queue is named by its target's id.
devices = Table(
    "devices",
    metadata,
    owner("worker", "workers.name", primary_key=True),
    Column("queue", Text, primary_key=True),
    required("target_name", UserText),
    required("runner", UserText),  # only the program's name, to show: no command is ever read from here
)

# A finished job never changes, except that it may give up its key: the same call then makes a new job.
jobs = Table(
    "jobs",
    metadata,
    Column("id", Id, primary_key=True),
    Column("key", Text, unique=True),  # the call's key, and once it has finished, see `graph.answer_key`
    required("kind", Text),
    required("args", EncodedJson),
    required("toolchain", Text),
    required("state", Text),
    required("priority", Integer),  # lowest first
    required("cost", Float),  # highest first, within a priority
    required("attempt", Integer, default=0),  # counts claims; only the latest may commit
    required("losses", Integer, default=0),
    required("waiting_for", Integer, default=0),  # its unfinished dependencies
    Column("worker", Text),
    Column("lease_expires_at", DateTime),
    Column("memo", Json(dict[str, bytes])),
    Column("result", EncodedJson),
    Column("cause", Text),
    Column("error", UserText),
    created_at(),
    Column("started_at", DateTime),  # of the latest attempt
    Column("finished_at", DateTime),
    required("queue", Text, server_default=""),  # empty unless it needs a device
    CheckConstraint(
        "state IN ('queued', 'running', 'waiting', 'ok', 'no_fit', 'failed', 'cancelled')", name="state"
    ),
    CheckConstraint("(state = 'running') = (lease_expires_at IS NOT NULL)", name="lease"),
    CheckConstraint("(state = 'ok') = (result IS NOT NULL)", name="result"),
    sqlite_autoincrement=True,
)
Index(
    "ix_jobs_queue",
    jobs.c.state,
    jobs.c.toolchain,
    jobs.c.queue,
    jobs.c.priority,
    jobs.c.cost.desc(),
    jobs.c.id,
)

attempts = Table(
    "attempts",
    metadata,
    owner("job_id", "jobs.id", primary_key=True),
    Column("number", Integer, primary_key=True),
    required("worker", Text),
    required("ending", Text),  # the state that the job finished in, or suspended, released, faulted or lost
    required("log", UserText),
    required("started_at", DateTime),
    required("ended_at", DateTime),
)

dependencies = Table(
    "dependencies",
    metadata,
    owner("parent_id", "jobs.id", primary_key=True),
    Column("key", Text, primary_key=True),  # of the call, which the child may since have given up
    owner("child_id", "jobs.id", index=True),
)

# The blobs that a job was given or has made, which are kept for as long as it is.
job_blobs = Table(
    "job_blobs",
    metadata,
    owner("job_id", "jobs.id", primary_key=True),
    Column("sha256", Text, primary_key=True, index=True),
)

# The requests of one command, or of one run of a sweep.
batches = Table(
    "batches",
    metadata,
    Column("id", Id, primary_key=True),
    Column("name", UserText, index=True),
    required("priority", Integer),
    required("cancelled", Boolean, default=False),
    Column("watched_until", DateTime),  # a client has yet to read its results, so it must not be pruned
    created_at(),
    sqlite_autoincrement=True,
)

requests = Table(
    "requests",
    metadata,
    Column("id", Id, primary_key=True),
    owner("batch_id", "batches.id", index=True),
    required("kind", Text),
    required("model_name", UserText, index=True),
    Column("model_sha256", ForeignKey("models.sha256"), index=True),  # null if the file was unreadable
    required("target_name", UserText),
    Column("target_id", ForeignKey("targets.id")),
    required("options", EncodedJson),
    required("job_id", ForeignKey("jobs.id"), index=True),
    required("cached", Boolean),  # the job had finished before the request came
    required("cancelled", Boolean, default=False),  # the job may yet finish, for somebody else
)

# Every job that a batch has had to wait for, sub-jobs included.
needs = Table(
    "needs",
    metadata,
    owner("job_id", "jobs.id", primary_key=True),
    owner("batch_id", "batches.id", primary_key=True, index=True),
)

# One row for each job that kept a build. Jobs that arrive at the same bytes share `sha256`, the public id.
artifacts = Table(
    "artifacts",
    metadata,
    Column("id", Id, primary_key=True),
    required("sha256", Text, index=True),
    required("size", BigInteger),
    owner("job_id", "jobs.id", unique=True),
    required("model_sha256", ForeignKey("models.sha256"), index=True),
    required("target_id", ForeignKey("targets.id")),
    required("toolchain", ForeignKey("toolchains.id")),
    required("cycles", BigInteger),
    required("cycles_by", Text),
    required("scheduled_by", Text),
    required("arena_bytes", BigInteger),
    required("fast_scratch_bytes", BigInteger),
    required("sram_bytes", BigInteger),
    required("flash_bytes", BigInteger),
    required("reserve_bytes", BigInteger),
    required("npu_ops", Integer),
    required("cpu_ops", Integer),
    required("input_overwritten", Boolean),
    created_at(),
    required("checks", Json(Checks)),
    required("notes", Json(tuple[str, ...])),
    required("front", Json(tuple[FrontPoint, ...])),
    required("placements", Json(tuple[Placement, ...])),
    required("checked", Boolean, server_default=false()),  # if not, it is checked before it is exported
    required("repairs", Json(tuple[Repair, ...]), server_default="[]"),
    Column("against_vela", Json(Rival)),
    required("first_cycles", BigInteger, server_default="0"),
    required("resident_bytes", BigInteger, server_default="0"),
    Column("shared_sram_bytes", BigInteger),  # null unless it was tuned together with other models
    # As in Timing. A build from before these were estimated has none of them.
    Column("cpu_cycles", BigInteger),
    Column("npu_ms", Float),
    Column("cpu_ms", Float),
    Column("latency_ms", Float),
    required("unpriced", Json(tuple[str, ...]), server_default="[]"),
    Column("data_id", Text),
)

# A score belongs to a file's bytes, as a measurement does. The columns are those of an Evaluation.
scores = Table(
    "scores",
    metadata,
    Column("id", Id, primary_key=True),
    required("artifact", Text, index=True),
    Column("source", Text),
    required("data_id", Text),
    required("samples", BigInteger),
    Column("accuracy", Float),
    Column("source_accuracy", Float),
    Column("agreement", Float),
    Column("output_error", Float),
    required("outputs", Json(tuple[OutputError, ...])),
    created_at(),
)

# Every check that a file has failed. They outlive artifacts, since the same bytes may be built again.
failed_checks = Table(
    "failed_checks",
    metadata,
    Column("id", Id, primary_key=True),
    required("sha256", Text, index=True),
    required("name", Text),
    required("reason", UserText),
    Column("model_sha256", Text),  # this and the next two are as in a Finding
    Column("accelerator", Text),
    required("inputs", Text),
    # "firm"; or "doubtful" if an earlier release's check found it, and "lifted" once today's has passed
    required("standing", Text),
    Column("job_id", ForeignKey("jobs.id", ondelete="SET NULL"), index=True),
    created_at(),
    Column("target_id", Text),  # null unless it failed on a device
)

layers = Table(
    "layers",
    metadata,
    owner("artifact_id", "artifacts.id", primary_key=True),
    Column("position", Integer, primary_key=True),
    required("subgraph", Integer),
    required("operator_index", Integer),
    required("operator", UserText),
    required("name", UserText),
    required("input_shape", Json(Shape)),
    required("output_shape", Json(Shape)),
    required("macs", BigInteger),
    required("cycles", BigInteger, index=True),
    required("sram_bytes", BigInteger),
    required("bound", Text),
    Column("block", Json(tuple[int, int, int])),
    Column("cascade", Integer),
)
Index("ix_layers_slowest", layers.c.artifact_id, layers.c.cycles)

pins = Table("pins", metadata, Column("sha256", Text, primary_key=True), created_at())

# A running tune may count on any of these, so they stay for as long as their toolchain has a job.
block_configs = Table(
    "block_configs",
    metadata,
    Column("key", Text, primary_key=True),  # the digest of the toolchain and the signature
    required("toolchain", Text),
    required("signature", EncodedJson),  # the layer and the hardware
    required("record", EncodedJson),
)

schedules = Table(
    "schedules",
    metadata,
    Column("name", UserText, primary_key=True),
    required("manifest", UserText),
    required("cron", Text),
    required("next_at", DateTime),
    Column("last_run", Id),  # a batch, which may since have been pruned
    Column("last_error", UserText),
)

# A count belongs to the bytes and the hardware, whichever job made them. Later counts supersede earlier ones.
measurements = Table(
    "measurements",
    metadata,
    Column("id", Id, primary_key=True),
    required("sha256", Text, index=True),
    required("target_id", ForeignKey("targets.id")),
    required("source", Text),
    Column("cycles", BigInteger),  # an emulator counts none
    created_at(),
    # The rest is null unless a runner gave the count.
    Column("cpu_cycles", BigInteger),
    Column("cpu_instructions", BigInteger),
    Column("arena_bytes", BigInteger),
    Column("estimated_cycles", BigInteger),  # a tune's losers have no row in `artifacts`
    Column("estimated_by", Text),
    Column("firmware", UserText),
    Column("worker", Text),
    Column("difference", Text),  # from the simulator's outputs; such a count is kept, and never used
)
