"""Failed checks, which artifacts have been checked, and each worker's tflite-micro."""

import json
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("workers", sa.Column("micro", sa.Text, nullable=False, server_default=""))
    op.add_column("artifacts", sa.Column("checked", sa.Boolean, nullable=False, server_default=sa.false()))
    failed_checks = op.create_table(
        "failed_checks",
        sa.Column("id", ID, primary_key=True),
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("model_sha256", sa.Text),
        sa.Column("accelerator", sa.Text),
        sa.Column("inputs", sa.Text, nullable=False),
        sa.Column("standing", sa.Text, nullable=False),
        sa.Column("job_id", ID, sa.ForeignKey("jobs.id", ondelete="SET NULL")),
        sa.Column("created_at", sa.DateTime, nullable=False),
    )
    op.create_index("ix_failed_checks_sha256", "failed_checks", ["sha256"])
    op.create_index("ix_failed_checks_job_id", "failed_checks", ["job_id"])
    verifies = sa.text(
        "SELECT id, args, result, finished_at FROM jobs WHERE kind = 'verify' AND state = 'ok'"
    )
    jobs = op.get_bind().execute(verifies.columns(finished_at=sa.DateTime)).all()
    op.bulk_insert(failed_checks, [row for job in jobs for row in _failed_checks(job)])


def _failed_checks(job: Any) -> Iterator[dict[str, object]]:
    """What one `farm verify` found. Its result is a string if it refused the user's samples."""
    args, verdict = json.loads(job.args), json.loads(job.result)
    if isinstance(verdict, str):
        return
    asked, options = args["options"], args["options"]["options"]
    seeded = f"{options.get('random_inputs', 2)} from {options.get('seed', 0)}"
    for name, model, accelerator, inputs in (
        ("hazards", None, options.get("accelerator"), ""),
        ("reference", args["model"], None, " ".join(blob for _, blob in asked["samples"]) or seeded),
    ):
        if verdict[name]["result"] == "fail":
            yield {
                "sha256": asked["file"],
                "name": name,
                "reason": verdict[name]["reason"].replace("\0", "?"),
                "model_sha256": model,
                "accelerator": accelerator,
                "inputs": inputs,
                "standing": "doubtful",
                "job_id": job.id,
                "created_at": job.finished_at,
            }
