"""What resident weights and a shared arena add to a build's figures."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for name in ("first_cycles", "resident_bytes"):
        op.add_column("artifacts", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("artifacts", sa.Column("shared_sram_bytes", sa.BigInteger))
    op.execute("UPDATE artifacts SET first_cycles = cycles")
