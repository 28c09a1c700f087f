"""One table of approvals, links between reviews, sign-ins, and a key for placeholders."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("facts", sa.Column("mask_key", sa.Text, nullable=False, server_default=""))
    facts = sa.table("facts", sa.column("mask_key"))
    op.execute(facts.update().values(mask_key=secrets.token_urlsafe(32)))
