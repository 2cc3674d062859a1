"""Nightly schedules, measured cycles, and an index that finds each artifact's slowest layer."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "schedules",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("manifest", sa.Text, nullable=False),
        sa.Column("cron", sa.Text, nullable=False),
        sa.Column("next_at", sa.DateTime, nullable=False),
        sa.Column("last_run", ID),
        sa.Column("last_error", sa.Text),
    )
    op.create_table(
        "measurements",
        sa.Column("id", ID, primary_key=True),
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("target_id", sa.Text, sa.ForeignKey("targets.id"), nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("cycles", sa.BigInteger, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
    )
    op.create_index("ix_measurements_sha256", "measurements", ["sha256"])
    op.create_index("ix_layers_slowest", "layers", ["artifact_id", "cycles"])
