"""The assignments of each gear."""

from alembic import op
from sqlalchemy import Column, LargeBinary

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("builds", Column("gear_rows", LargeBinary))
