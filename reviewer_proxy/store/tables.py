"""The current tables. Any change here needs a migration beside it."""

from typing import Any

import sqlalchemy as sa


class _WithoutNul(sa.TypeDecorator[str]):
    """PostgreSQL refuses that character, and one refused row would hold up all the others."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.replace("\0", "\ufffd")


Text = sa.Text().with_variant(_WithoutNul(), "postgresql")
#: Of a review: that some draft was held back. It is spelt out, so that it finds its index.
TROUBLED = sa.text("(first_rejected OR decision <> 'approve')")

metadata = sa.MetaData()


def _partial(name: str, column: str, where: sa.TextClause | None = None, **more: Any) -> sa.Index:
    where = sa.text(f'"{column}" IS NOT NULL') if where is None else where
    return sa.Index(name, column, sqlite_where=where, postgresql_where=where, **more)


def _key(name: str, kind: Any = Text, **more: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, **more)


def _required(name: str, kind: Any = Text, **more: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, **more)


# The columns are what queries need. `document` holds the whole review as JSON, and comes last
# because SQLite reads through it to reach what follows. Links can be made later, so `retry_of`,
# `duplicate_of` and `unchanged` outrank the document.
reviews = sa.Table(
    "reviews",
    metadata,
    _key("id"),
    sa.Column("session", Text),
    sa.Column("user", Text),
    sa.Column("retry_of", Text),
    sa.Column("duplicate_of", Text),
    _required("lone", sa.Boolean, server_default=sa.false()),
    _required("mode"),
    sa.Column("decision", Text),
    sa.Column("choice", sa.Integer),
    _required("first_rejected", sa.Boolean),
    _required("unchanged", sa.Boolean),
    _required("tool", server_default=""),
    sa.Column("reviewer", Text),
    sa.Column("risk", sa.Float),
    _required("summary", server_default=""),
    sa.Column("messages", Text),
    sa.Column("tools", Text),
    _required("document", sa.LargeBinary),
    _partial("reviews_user", "user"),
    _partial("reviews_session", "session"),
    _partial("reviews_retry_of", "retry_of"),
    _partial("reviews_troubled", "id", TROUBLED),
    sa.Index("reviews_tool", "tool", "id"),
)

results = sa.Table(
    "results",
    metadata,
    _key("review_id"),
    _key("position", sa.Integer),
    _required("document", sa.LargeBinary),
)

labels = sa.Table(
    "labels",
    metadata,
    _key("review_id"),
    _key("candidate", sa.Integer),
    _key("source"),
    _required("correct", sa.Boolean),
    _required("weight", sa.Float),
    _required("note"),
    _required("created_at", sa.Float),
    _required("author", server_default=""),
    sa.Index("labels_source", "source", "candidate", "review_id", "correct", "weight"),
)

# `revision` is an id, made afresh with each change.
sessions = sa.Table(
    "sessions",
    metadata,
    _key("id"),
    sa.Column("messages", Text),
    sa.Column("tools", Text),
    _required("whole", sa.Boolean),
    sa.Column("user", Text),
    _required("revision", server_default="0"),
)

# Every `messages` and `tools` column holds the key of a text's last chunk. `sweep` is the number
# of sweeps that had begun when the chunk was last needed.
chunks = sa.Table(
    "chunks",
    metadata,
    _key("key"),
    sa.Column("previous", Text),
    _required("data", sa.LargeBinary),
    _required("sweep", sa.Integer, server_default="0"),
)

# One row. `secret` is the key that `reviewer-proxy console` gives out, and `drawn_to` the last
# review that a sample for annotation was drawn from. `mask_key` keys the placeholders of secrets.
facts = sa.Table(
    "facts",
    metadata,
    _key("secret"),
    _required("sweep", sa.Integer),
    _required("drawn_to"),
    _required("mask_key", server_default=""),
)

# Sums by the minute, the hour and the day, so that no page has to count reviews.
activity = sa.Table(
    "activity",
    metadata,
    _key("grain", sa.Integer),
    _key("start", sa.BigInteger),
    _key("measure"),
    _key("tool"),
    _key("mode"),
    _required("value", sa.Float),
    sqlite_with_rowid=False,
)

# What only one process may have: a model proxy's approval, or a session's turn to write.
claims = sa.Table(
    "claims", metadata, _key("key"), _required("holder"), _required("until", sa.Float)
)

# Held calls, and blocked ones that a person has allowed.
approvals = sa.Table(
    "approvals",
    metadata,
    _key("id"),
    _required("digest", index=True),
    _required("review_id", index=True),
    _required("candidate", sa.Integer),
    _required("question"),
    _required("state"),
    _required("author"),
    _required("note"),
    _required("until", sa.Float),
    _required("overrides", sa.Boolean),
    sa.Column("used_by", Text),
    sa.Column("ended_at", sa.Float),
    _partial("approvals_open", "digest", sa.text("ended_at IS NULL"), unique=True),
)

# Tells other processes of the recent reviews that a later one may belong with. `id` gives the time.
linkable = sa.Table("linkable", metadata, _key("id"), _required("review_id"))

# `digest` is that of the console's cookie, and `key` that of the key that it stands in for.
sign_ins = sa.Table(
    "sign_ins",
    metadata,
    _key("digest"),
    _required("key"),
    _required("name"),
    _required("until", sa.Float),
)

audit = sa.Table(
    "audit",
    metadata,
    _key("id"),
    _required("author"),
    _required("action"),
    _required("subject"),
)

# A trace to annotate: a session as far as this review. `document` is the settled annotation.
items = sa.Table(
    "items",
    metadata,
    _key("review_id"),
    _required("place"),
    _required("stratum"),
    _required("weight", sa.Float),
    _required("passes", sa.Integer),
    _required("state"),
    _required("gold", sa.Boolean),
    sa.Column("document", sa.LargeBinary),
)

annotations = sa.Table(
    "annotations",
    metadata,
    _key("review_id"),
    _key("author"),
    _required("made"),
    _required("document", sa.LargeBinary),
)

# What is said of a session afterwards, through the API.
outcomes = sa.Table(
    "outcomes",
    metadata,
    _key("session"),
    sa.Column("user", Text),
    sa.Column("passed", sa.Boolean),
    _required("feedback"),
)

# `document` is a line of a case or episode file, compressed. The key is its hash.
traces = sa.Table(
    "traces",
    metadata,
    _key("key"),
    _required("owner", index=True),
    _required("group"),
    _required("document", sa.LargeBinary),
)

# A bundle names its learned files by their keys in `texts`. A text that was erased is skipped.
bundles = sa.Table("bundles", metadata, _key("version"), _required("manifest", sa.LargeBinary))

texts = sa.Table("texts", metadata, _key("key"), _required("text"))

# Whose traces each text was learned from. It is erased with the last of them.
provenance = sa.Table("provenance", metadata, _key("key"), _key("owner", index=True))

attempts = sa.Table(
    "attempts", metadata, _key("number", sa.Integer), _required("document", sa.LargeBinary)
)

# Each row changes the active bundle: a promotion, a rollback or an erasure.
changes = sa.Table(
    "changes",
    metadata,
    _key("number", sa.Integer),
    _required("kind"),
    _required("version"),
    _required("created_at", sa.Float),
)

wiki = sa.Table("wiki", metadata, _key("number", sa.Integer), _required("page"), _required("key"))

#: Those whose rows belong to a review, and go with it.
OF_A_REVIEW = (results, labels, approvals, items, annotations)
