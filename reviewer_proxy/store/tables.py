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
    sa.Column("user", sa.Text),
    sa.Index("reviews_user", "user", sqlite_where=sa.text('"user" IS NOT NULL')),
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

# What is said of a session afterwards, through the API.
outcomes = sa.Table(
    "outcomes",
    metadata,
    sa.Column("session", sa.Text, primary_key=True),
    sa.Column("user", sa.Text),
    sa.Column("passed", sa.Boolean),
    sa.Column("feedback", sa.Text, nullable=False),
)

# `document` is a line of a case or episode file, compressed. The key is its hash.
traces = sa.Table(
    "traces",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False, index=True),
    sa.Column("group", sa.Text, nullable=False),
    sa.Column("document", sa.LargeBinary, nullable=False),
)

# A bundle names its learned files by their keys in `texts`. A text that was erased is skipped.
bundles = sa.Table(
    "bundles",
    metadata,
    sa.Column("version", sa.Text, primary_key=True),
    sa.Column("manifest", sa.LargeBinary, nullable=False),
)

texts = sa.Table(
    "texts",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("text", sa.Text, nullable=False),
)

# Whose traces each text was learned from. It is erased with the last of them.
provenance = sa.Table(
    "provenance",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, primary_key=True, index=True),
)

attempts = sa.Table(
    "attempts",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("document", sa.LargeBinary, nullable=False),
)

# Each row changes what is in force: a promotion, a rollback or an erasure.
changes = sa.Table(
    "changes",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("version", sa.Text, nullable=False),
    sa.Column("created_at", sa.Float, nullable=False),
)

wiki = sa.Table(
    "wiki",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("page", sa.Text, nullable=False),
    sa.Column("key", sa.Text, nullable=False),
)
