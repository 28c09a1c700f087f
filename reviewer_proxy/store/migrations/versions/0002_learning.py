"""Users, imported traces, sessions' outcomes, bundles with their history, and the wiki."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("reviews", sa.Column("user", sa.Text))
    op.create_index("reviews_user", "reviews", ["user"], sqlite_where=sa.text('"user" IS NOT NULL'))
    op.create_table(
        "outcomes",
        sa.Column("session", sa.Text, primary_key=True),
        sa.Column("user", sa.Text),
        sa.Column("passed", sa.Boolean),
        sa.Column("feedback", sa.Text, nullable=False),
    )
    op.create_table(
        "traces",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False, index=True),
        sa.Column("group", sa.Text, nullable=False),
        sa.Column("document", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "bundles",
        sa.Column("version", sa.Text, primary_key=True),
        sa.Column("manifest", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "texts",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("text", sa.Text, nullable=False),
    )
    op.create_table(
        "provenance",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, primary_key=True, index=True),
    )
    op.create_table(
        "attempts",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("document", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "changes",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("version", sa.Text, nullable=False),
        sa.Column("created_at", sa.Float, nullable=False),
    )
    op.create_table(
        "wiki",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("page", sa.Text, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
    )
