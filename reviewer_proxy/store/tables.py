"""The current tables. Any change here needs a migration beside it."""

import sqlalchemy as sa

metadata = sa.MetaData()

# The columns are what queries need; `document` holds the whole review as JSON.
reviews = sa.Table(
    "reviews",
    metadata,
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
    sa.Index("reviews_session", "session", sqlite_where=sa.text("session IS NOT NULL")),
    sa.Index("reviews_retry_of", "retry_of", sqlite_where=sa.text("retry_of IS NOT NULL")),
    sa.Index("reviews_turns", "mode", "decision", "retry_of"),
)

results = sa.Table(
    "results",
    metadata,
    sa.Column("review_id", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("document", sa.LargeBinary, nullable=False),
)

labels = sa.Table(
    "labels",
    metadata,
    sa.Column("review_id", sa.Text, primary_key=True),
    sa.Column("candidate", sa.Integer, primary_key=True),
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("correct", sa.Boolean, nullable=False),
    sa.Column("weight", sa.Float, nullable=False),
    sa.Column("note", sa.Text, nullable=False),
    sa.Column("created_at", sa.Float, nullable=False),
)

sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("messages", sa.Text),
    sa.Column("tools", sa.Text),
    sa.Column("whole", sa.Boolean, nullable=False),
)

# Every `messages` and `tools` column holds the key of a text's last chunk.
chunks = sa.Table(
    "chunks",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("previous", sa.Text),
    sa.Column("data", sa.LargeBinary, nullable=False),
)
