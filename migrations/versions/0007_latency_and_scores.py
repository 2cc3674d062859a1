"""Each build's time on the NPU and the CPU, and scores on data sets."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("artifacts", sa.Column("cpu_cycles", sa.BigInteger))
    for name in ("npu_ms", "cpu_ms", "latency_ms"):
        op.add_column("artifacts", sa.Column(name, sa.Float))
    op.add_column("artifacts", sa.Column("unpriced", sa.Text, nullable=False, server_default="[]"))
    op.add_column("artifacts", sa.Column("data_id", sa.Text))
    op.create_table(
        "scores",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("artifact", sa.Text, nullable=False),
        sa.Column("source", sa.Text),
        sa.Column("data_id", sa.Text, nullable=False),
        sa.Column("samples", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.Float) for name in ("accuracy", "source_accuracy", "agreement", "output_error")),
        sa.Column("outputs", sa.Text, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
    )
    op.create_index("ix_scores_artifact", "scores", ["artifact"])
