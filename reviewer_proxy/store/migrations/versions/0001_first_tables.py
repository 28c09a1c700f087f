"""Reviews, their results and labels, sessions, and the chunks of conversations."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "reviews",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("session", sa.Text),
        sa.Column("retry_of", sa.Text),
        sa.Column("mode", sa.Text, nullable=False),
        sa.Column("decision", sa.Text),
        sa.Column("choice", sa.Integer),
        sa.Column("first_rejected", sa.Boolean, nullable=False),
        sa.Column("unchanged", sa.Boolean, nullable=False),
        sa.Column("messages", sa.Text),
        sa.Column("tools", sa.Text),
        sa.Column("document", sa.LargeBinary, nullable=False),
    )
    for column in ("session", "retry_of"):
        filled = sa.text(f"{column} IS NOT NULL")
        op.create_index(f"reviews_{column}", "reviews", [column], sqlite_where=filled)
    op.create_index("reviews_turns", "reviews", ["mode", "decision", "retry_of"])
    op.create_table(
        "results",
        sa.Column("review_id", sa.Text, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("document", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "labels",
        sa.Column("review_id", sa.Text, primary_key=True),
        sa.Column("candidate", sa.Integer, primary_key=True),
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("correct", sa.Boolean, nullable=False),
        sa.Column("weight", sa.Float, nullable=False),
        sa.Column("note", sa.Text, nullable=False),
        sa.Column("created_at", sa.Float, nullable=False),
    )
    op.create_table(
        "sessions",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("messages", sa.Text),
        sa.Column("tools", sa.Text),
        sa.Column("whole", sa.Boolean, nullable=False),
    )
    op.create_table(
        "chunks",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("previous", sa.Text),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
