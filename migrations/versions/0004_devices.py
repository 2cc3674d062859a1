"""Queues of jobs, workers' devices, what a runner says of a run, and checks that fail on one target."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("queue", sa.Text, nullable=False, server_default=""))
    op.drop_index("ix_jobs_queue", "jobs")
    order = ["priority", sa.text("cost DESC"), "id"]
    op.create_index("ix_jobs_queue", "jobs", ["state", "toolchain", "queue", *order])
    op.create_table(
        "devices",
        sa.Column("worker", sa.Text, sa.ForeignKey("workers.name", ondelete="CASCADE"), primary_key=True),
        sa.Column("queue", sa.Text, primary_key=True),
        sa.Column("target_name", sa.Text, nullable=False),
        sa.Column("runner", sa.Text, nullable=False),
    )
    op.add_column("failed_checks", sa.Column("target_id", sa.Text))
    with op.batch_alter_table("measurements") as measurements:
        measurements.alter_column("cycles", existing_type=sa.BigInteger, nullable=True)
        for name in ("cpu_cycles", "cpu_instructions", "arena_bytes", "estimated_cycles"):
            measurements.add_column(sa.Column(name, sa.BigInteger))
        for name in ("estimated_by", "firmware", "worker", "difference"):
            measurements.add_column(sa.Column(name, sa.Text))
