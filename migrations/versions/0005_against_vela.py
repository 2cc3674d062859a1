"""Each build's repairs, and the build of Vela's that it stands against."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("artifacts", sa.Column("repairs", sa.Text, nullable=False, server_default="[]"))
    op.add_column("artifacts", sa.Column("against_vela", sa.Text))
