"""What the console searches and plots, people's decisions, annotation, and replicas' claims."""

import json
import secrets
from collections import Counter
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _widen_reviews()
    op.add_column("labels", _column("author", server_default=""))
    op.create_index(
        "labels_source", "labels", ["source", "candidate", "review_id", "correct", "weight"]
    )
    op.add_column("sessions", sa.Column("user", sa.Text))
    op.add_column("sessions", _column("revision", server_default="0"))
    op.add_column("chunks", _column("sweep", sa.Integer, server_default="0"))

    facts = op.create_table(
        "facts", _key("secret"), _column("sweep", sa.Integer), _column("drawn_to")
    )
    op.bulk_insert(
        facts, [{"secret": f"rpk_{secrets.token_urlsafe(32)}", "sweep": 0, "drawn_to": ""}]
    )
    activity = op.create_table(
        "activity",
        _key("grain", sa.Integer),
        _key("start", sa.BigInteger),
        *map(_key, ("measure", "tool", "mode")),
        _column("value", sa.Float),
        sqlite_with_rowid=False,
    )
    op.create_table("claims", _key("key"), _column("holder"), _column("until", sa.Float))
    op.create_table(
        "holds",
        _key("review_id"),
        _column("candidate", sa.Integer),
        _column("until", sa.Float, index=True),
        *map(_column, ("question", "state", "author", "note")),
    )
    op.create_table(
        "allowances",
        _key("seal"),
        _column("review_id", index=True),
        _column("candidate", sa.Integer),
        _column("until", sa.Float, index=True),
        _column("author"),
        sa.Column("used_by", sa.Text),
    )
    op.create_table("audit", _key("id"), *map(_column, ("author", "action", "subject")))
    op.create_table(
        "items",
        _key("review_id"),
        *map(_column, ("place", "stratum", "state")),
        _column("weight", sa.Float),
        _column("passes", sa.Integer),
        _column("gold", sa.Boolean),
        sa.Column("document", sa.LargeBinary),
    )
    op.create_table(
        "annotations",
        _key("review_id"),
        _key("author"),
        _column("made"),
        _column("document", sa.LargeBinary),
    )
    _fill_from_documents(activity)


def _widen_reviews() -> None:
    for name in ("turns", "user", "session", "retry_of"):
        op.drop_index(f"reviews_{name}", "reviews")
    added = [
        _column("tool", server_default=""),
        sa.Column("reviewer", sa.Text),
        sa.Column("risk", sa.Float),
        _column("summary", server_default=""),
    ]
    order = [("id", "session", "user", "retry_of"), (*(each.name for each in added), "document")]
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    how: dict[str, Any] = {"recreate": "always", "partial_reordering": order} if is_sqlite else {}
    with op.batch_alter_table("reviews", **how) as reviews:
        for column in added:
            reviews.add_column(column)
    parts = {name: (name, f'"{name}" IS NOT NULL') for name in ("user", "session", "retry_of")}
    parts["troubled"] = "id", "(first_rejected OR decision <> 'approve')"
    for name, (indexed, condition) in parts.items():
        where = sa.text(condition)
        op.create_index(
            f"reviews_{name}", "reviews", [indexed], sqlite_where=where, postgresql_where=where
        )
    op.create_index("reviews_tool", "reviews", ["tool", "id"])


def _fill_from_documents(activity: sa.Table) -> None:
    connection, days = op.get_bind(), Counter[tuple[int, str, str]]()
    fill = sa.text("UPDATE reviews SET tool = :tool, summary = :tool WHERE id = :id")
    for (document,) in connection.exec_driver_sql("SELECT document FROM reviews"):
        review = json.loads(document)
        names = (call["name"] for draft in review["drafts"] for call in draft["calls"])
        connection.execute(fill, {"tool": next(names, "")[:100], "id": review["id"]})
        if decision := (review["verdict"] or {}).get("decision"):
            opens_turn = decision != "unavailable" and not review["retry_of"]
            for measure in (decision, "turns") if opens_turn else (decision,):
                days[int(review["created_at"] // 86400 * 86400), measure, review["mode"]] += 1
    rows = [
        {
            "grain": 86400,
            "start": day,
            "measure": measure,
            "tool": "other",
            "mode": mode,
            "value": n,
        }
        for (day, measure, mode), n in days.items()
    ]
    op.bulk_insert(activity, rows)


def _key(name: str, kind: Any = sa.Text) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True)


def _column(name: str, kind: Any = sa.Text, **more: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, **more)
