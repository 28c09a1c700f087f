"""One table of approvals, links between reviews, sign-ins, and a key for placeholders."""

import hashlib
import json
import secrets
import time
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_ROWS_AT_ONCE = 1000
_REJECTING = ("deny", "revise")


def upgrade() -> None:
    op.add_column("facts", _column("mask_key", server_default=""))
    facts = sa.table("facts", sa.column("mask_key"))
    op.execute(facts.update().values(mask_key=secrets.token_urlsafe(32)))
    op.create_table(
        "sign_ins", _key("digest"), _column("key"), _column("name"), _column("until", sa.Float)
    )
    op.create_table("linkable", _key("id"), _column("review_id"))
    _widen_reviews()
    _fill_from_documents()
    _merge_holds_and_allowances()


def _widen_reviews() -> None:
    partial = {name: (name, f'"{name}" IS NOT NULL') for name in ("user", "session", "retry_of")}
    partial["troubled"] = "id", "(first_rejected OR decision <> 'approve')"
    for name in partial:
        op.drop_index(f"reviews_{name}", "reviews")
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    with op.batch_alter_table("reviews", recreate="always" if is_sqlite else "never") as reviews:
        place: dict[str, Any] = {"insert_before": "mode"} if is_sqlite else {}
        reviews.add_column(sa.Column("duplicate_of", sa.Text), **place)
        reviews.add_column(_column("lone", sa.Boolean, server_default=sa.false()), **place)
    for name, (column, condition) in partial.items():
        _partial_index(f"reviews_{name}", "reviews", column, condition)


def _fill_from_documents() -> None:
    connection, last = op.get_bind(), ""
    some = sa.text("SELECT id, document FROM reviews WHERE id > :last ORDER BY id LIMIT :most")
    fill = sa.text(
        "UPDATE reviews SET lone = :lone, duplicate_of = :duplicate_of, decision = :decision, "
        "reviewer = :reviewer, risk = :risk WHERE id = :id"
    )
    while rows := connection.execute(some, {"last": last, "most": _ROWS_AT_ONCE}).all():
        connection.execute(fill, [_columns(json.loads(bytes(row.document))) for row in rows])
        last = rows[-1].id


def _columns(review: dict[str, Any]) -> dict[str, Any]:
    verdict, choice, drafts = review["verdict"] or {}, review.get("choice"), review["drafts"]
    rejections = [v for v in review.get("verdicts", ()) if v and v["decision"] in _REJECTING]
    if choice is not None and not drafts[choice]["calls"] and review["verdicts"][0] in rejections:
        verdict = min(rejections, key=lambda each: each["decision"] != "deny")
    elif review["mode"] == "shadow" and review.get("question") and verdict["decision"] == "approve":
        verdict = verdict | {"decision": "held", "reviewer": "rules"}
    spends = review.get("spends") if choice is not None else None
    return {name: verdict.get(name) for name in ("decision", "reviewer", "risk")} | {
        "id": review["id"],
        "lone": not review["session"] and review["door"] != "model" and len(drafts) == 1,
        "duplicate_of": spends[-1].rpartition(".")[0] if spends else None,
    }


def _merge_holds_and_allowances() -> None:
    approvals = op.create_table(
        "approvals",
        _key("id"),
        _column("digest", index=True),
        _column("review_id", index=True),
        _column("candidate", sa.Integer),
        *map(_column, ("question", "state", "author", "note")),
        _column("until", sa.Float),
        _column("overrides", sa.Boolean),
        sa.Column("used_by", sa.Text),
        sa.Column("ended_at", sa.Float),
    )
    _partial_index("approvals_open", "approvals", "digest", "ended_at IS NULL", unique=True)
    connection = op.get_bind()
    allowed = connection.execute(sa.text("SELECT * FROM allowances")).mappings().all()
    held = sa.text("SELECT holds.*, document FROM holds JOIN reviews ON id = review_id ORDER BY id")
    rows = [*map(_allowance, allowed), *map(_hold, connection.execute(held).mappings())]
    open_digests, now = set(), time.time()
    for row in rows:
        if row["ended_at"] is None and (row["until"] < now or row["digest"] in open_digests):
            row["until"] = row["ended_at"] = min(row["until"], now)
        elif row["ended_at"] is None:
            open_digests.add(row["digest"])
    op.bulk_insert(approvals, rows)
    op.drop_table("holds")
    op.drop_table("allowances")


def _allowance(old: sa.RowMapping) -> dict[str, Any]:
    used_by = old["used_by"]
    return {name: old[name] for name in ("review_id", "candidate", "until", "author")} | {
        "id": f"{old['review_id']}.{old['candidate']}",
        "digest": old["seal"],
        "question": "",
        "state": "approved",
        "note": "",
        "overrides": True,
        "used_by": used_by,
        "ended_at": used_by and int(used_by[:14], 16) / 1e6,
    }


def _hold(old: sa.RowMapping) -> dict[str, Any]:
    review, is_answered = json.loads(bytes(old["document"])), old["state"] in ("approved", "denied")
    kept = ("review_id", "candidate", "question", "until", "author", "note")
    ended_at = review["created_at"] + review["seconds"] + review["held_seconds"]
    return {name: old[name] for name in kept} | {
        "id": old["review_id"],
        "digest": _digest(review, old["candidate"]),
        "state": old["state"] if is_answered else "waiting",
        "overrides": False,
        "used_by": old["review_id"] if is_answered else None,
        "ended_at": ended_at if is_answered else None,
    }


def _digest(review: dict[str, Any], candidate: int) -> str:
    """A record had none while its call was held."""
    if known := dict(enumerate(review["seals"])).get(candidate):
        return str(known)
    calls: list[tuple[bytes, list[str]]] = []
    for call in review["drafts"][candidate]["calls"]:
        name = ".".join(filter(None, (call["namespace"], call["name"])))
        parts = name, call["method"], "", "", call["arguments"]
        calls.append((hashlib.sha256(msgspec.json.encode(parts, order="sorted")).digest(), []))
    whose = review["backend"], review["session"], review["user"]
    return hashlib.sha256(msgspec.json.encode((whose, calls))).hexdigest()


def _partial_index(name: str, table: str, column: str, condition: str, **more: Any) -> None:
    where = sa.text(condition)
    op.create_index(name, table, [column], sqlite_where=where, postgresql_where=where, **more)


def _key(name: str) -> sa.Column[Any]:
    return sa.Column(name, sa.Text, primary_key=True)


def _column(name: str, kind: Any = sa.Text, **more: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, **more)
