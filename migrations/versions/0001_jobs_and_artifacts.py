"""Jobs, requests, artifacts and what they refer to."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "batches",
        sa.Column("id", ID, nullable=False),
        sa.Column("name", sa.Text, nullable=True),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("cancelled", sa.Boolean, nullable=False),
        sa.Column("watched_until", sa.DateTime, nullable=True),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_batches_name", "batches", ["name"])
    op.create_table(
        "blobs",
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("sha256"),
    )
    if op.get_context().dialect.name == "postgresql":
        op.execute("ALTER TABLE blobs ALTER COLUMN data SET STORAGE EXTERNAL")
    op.create_table(
        "jobs",
        sa.Column("id", ID, nullable=False),
        sa.Column("key", sa.Text, nullable=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("args", sa.Text, nullable=False),
        sa.Column("toolchain", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("cost", sa.Float, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("losses", sa.Integer, nullable=False),
        sa.Column("waiting_for", sa.Integer, nullable=False),
        sa.Column("worker", sa.Text, nullable=True),
        sa.Column("lease_expires_at", sa.DateTime, nullable=True),
        sa.Column("memo", sa.Text, nullable=True),
        sa.Column("result", sa.Text, nullable=True),
        sa.Column("cause", sa.Text, nullable=True),
        sa.Column("error", sa.Text, nullable=True),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("started_at", sa.DateTime, nullable=True),
        sa.Column("finished_at", sa.DateTime, nullable=True),
        sa.CheckConstraint("(state = 'ok') = (result IS NOT NULL)", name="result"),
        sa.CheckConstraint("(state = 'running') = (lease_expires_at IS NOT NULL)", name="lease"),
        sa.CheckConstraint(
            "state IN ('queued', 'running', 'waiting', 'ok', 'no_fit', 'failed', 'cancelled')", name="state"
        ),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("key"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_jobs_queue", "jobs", ["state", "toolchain", "priority", sa.literal_column("cost DESC"), "id"]
    )
    op.create_table(
        "models",
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("sha256"),
    )
    op.create_table(
        "pins",
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("sha256"),
    )
    op.create_table(
        "targets",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("accelerator", sa.Text, nullable=False),
        sa.Column("spec", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "toolchains",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("vela", sa.Text, nullable=False),
        sa.Column("litert", sa.Text, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "workers",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("toolchain", sa.Text, nullable=False),
        sa.Column("slots", sa.Integer, nullable=False),
        sa.Column("local", sa.Boolean, nullable=False),
        sa.Column("expires_at", sa.DateTime, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "artifacts",
        sa.Column("id", ID, nullable=False),
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("job_id", ID, nullable=False),
        sa.Column("model_sha256", sa.Text, nullable=False),
        sa.Column("target_id", sa.Text, nullable=False),
        sa.Column("toolchain", sa.Text, nullable=False),
        sa.Column("cycles", sa.BigInteger, nullable=False),
        sa.Column("cycles_by", sa.Text, nullable=False),
        sa.Column("scheduled_by", sa.Text, nullable=False),
        sa.Column("arena_bytes", sa.BigInteger, nullable=False),
        sa.Column("fast_scratch_bytes", sa.BigInteger, nullable=False),
        sa.Column("sram_bytes", sa.BigInteger, nullable=False),
        sa.Column("flash_bytes", sa.BigInteger, nullable=False),
        sa.Column("reserve_bytes", sa.BigInteger, nullable=False),
        sa.Column("npu_ops", sa.Integer, nullable=False),
        sa.Column("cpu_ops", sa.Integer, nullable=False),
        sa.Column("input_overwritten", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("checks", sa.Text, nullable=False),
        sa.Column("notes", sa.Text, nullable=False),
        sa.Column("front", sa.Text, nullable=False),
        sa.Column("placements", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["model_sha256"], ["models.sha256"]),
        sa.ForeignKeyConstraint(["target_id"], ["targets.id"]),
        sa.ForeignKeyConstraint(["toolchain"], ["toolchains.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("job_id"),
    )
    op.create_index("ix_artifacts_model_sha256", "artifacts", ["model_sha256"])
    op.create_index("ix_artifacts_sha256", "artifacts", ["sha256"])
    op.create_table(
        "attempts",
        sa.Column("job_id", ID, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("worker", sa.Text, nullable=False),
        sa.Column("ending", sa.Text, nullable=False),
        sa.Column("log", sa.Text, nullable=False),
        sa.Column("started_at", sa.DateTime, nullable=False),
        sa.Column("ended_at", sa.DateTime, nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "number"),
    )
    op.create_table(
        "block_configs",
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("toolchain", sa.Text, nullable=False),
        sa.Column("signature", sa.Text, nullable=False),
        sa.Column("record", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "dependencies",
        sa.Column("parent_id", ID, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("child_id", ID, nullable=False),
        sa.ForeignKeyConstraint(["child_id"], ["jobs.id"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["parent_id"], ["jobs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("parent_id", "key"),
    )
    op.create_index("ix_dependencies_child_id", "dependencies", ["child_id"])
    op.create_table(
        "job_blobs",
        sa.Column("job_id", ID, nullable=False),
        sa.Column("sha256", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "sha256"),
    )
    op.create_index("ix_job_blobs_sha256", "job_blobs", ["sha256"])
    op.create_table(
        "needs",
        sa.Column("job_id", ID, nullable=False),
        sa.Column("batch_id", ID, nullable=False),
        sa.ForeignKeyConstraint(["batch_id"], ["batches.id"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "batch_id"),
    )
    op.create_index("ix_needs_batch_id", "needs", ["batch_id"])
    op.create_table(
        "requests",
        sa.Column("id", ID, nullable=False),
        sa.Column("batch_id", ID, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("model_name", sa.Text, nullable=False),
        sa.Column("model_sha256", sa.Text, nullable=True),
        sa.Column("target_name", sa.Text, nullable=False),
        sa.Column("target_id", sa.Text, nullable=True),
        sa.Column("options", sa.Text, nullable=False),
        sa.Column("job_id", ID, nullable=False),
        sa.Column("cached", sa.Boolean, nullable=False),
        sa.Column("cancelled", sa.Boolean, nullable=False),
        sa.ForeignKeyConstraint(["batch_id"], ["batches.id"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"]),
        sa.ForeignKeyConstraint(["model_sha256"], ["models.sha256"]),
        sa.ForeignKeyConstraint(["target_id"], ["targets.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_requests_batch_id", "requests", ["batch_id"])
    op.create_index("ix_requests_job_id", "requests", ["job_id"])
    op.create_index("ix_requests_model_name", "requests", ["model_name"])
    op.create_index("ix_requests_model_sha256", "requests", ["model_sha256"])
    op.create_table(
        "layers",
        sa.Column("artifact_id", ID, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("subgraph", sa.Integer, nullable=False),
        sa.Column("operator_index", sa.Integer, nullable=False),
        sa.Column("operator", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("input_shape", sa.Text, nullable=False),
        sa.Column("output_shape", sa.Text, nullable=False),
        sa.Column("macs", sa.BigInteger, nullable=False),
        sa.Column("cycles", sa.BigInteger, nullable=False),
        sa.Column("sram_bytes", sa.BigInteger, nullable=False),
        sa.Column("bound", sa.Text, nullable=False),
        sa.Column("block", sa.Text, nullable=True),
        sa.Column("cascade", sa.Integer, nullable=True),
        sa.ForeignKeyConstraint(["artifact_id"], ["artifacts.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("artifact_id", "position"),
    )
    op.create_index("ix_layers_cycles", "layers", ["cycles"])
