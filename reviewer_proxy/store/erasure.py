"""Deletes a user's traces and what was learned from them alone, and records past their time."""

import contextlib
import sqlite3
import time
from pathlib import Path

import msgspec
import sqlalchemy as sa

from reviewer_proxy.core.record import first_id_at
from reviewer_proxy.store import chunks
from reviewer_proxy.store import tables as t
from reviewer_proxy.store.activity import DAY, HOUR, MINUTE, drop_tool_names
from reviewer_proxy.store.bundles import note_change
from reviewer_proxy.store.decisions import add_audit_entry

_DELETED_AT_ONCE = 1000


class Erased(msgspec.Struct, frozen=True):
    reviews: int
    traces: int
    #: Memories, skills, wiki entries and other learned texts.
    learned: int


def erase(engine: sa.Engine, answers: Path, user: str, author: str) -> Erased:
    with engine.begin() as connection:
        erased = Erased(
            _erase_records(connection, user),
            connection.execute(sa.delete(t.traces).filter_by(owner=user)).rowcount,
            _erase_learned(connection, user),
        )
        note_change(connection, "erasure")
        add_audit_entry(connection, author, "erased", f"a user with {erased.reviews} reviews")
    _sweep(engine)
    if (kept := answers / "answers.db").exists():  # They may quote the user.
        with contextlib.closing(sqlite3.connect(kept)) as database:
            database.executescript("PRAGMA secure_delete = ON; DELETE FROM answers")
    return erased


def expire(engine: sa.Engine, keep_days: float | None) -> int:
    """Returns how many reviews went. A session goes whole, since its rules need all of it."""
    now = time.time()
    cutoff = now - keep_days * DAY if keep_days else 0
    with engine.begin() as connection:
        connection.execute(sa.delete(t.claims).where(t.claims.c.until < now - HOUR))
        connection.execute(sa.delete(t.sign_ins).where(t.sign_ins.c.until < now))
        connection.execute(sa.delete(t.linkable).where(t.linkable.c.id < first_id_at(now - HOUR)))
        for grain, since in ((MINUTE, now - DAY), (HOUR, now - 8 * DAY), (DAY, cutoff - DAY)):
            old = t.activity.c.grain == grain, t.activity.c.start < int(since)
            connection.execute(sa.delete(t.activity).where(*old))
    if not keep_days:
        return 0

    first, later = first_id_at(cutoff), t.reviews.alias()
    goes_on = sa.exists().where(later.c.session == t.reviews.c.session, later.c.id >= first)
    is_supplied = sa.exists().where(
        t.sessions.c.id == t.reviews.c.session, t.sessions.c.revision >= first
    )
    old_ones = sa.select(t.reviews.c.id).where(t.reviews.c.id < first, ~goes_on, ~is_supplied)
    count, last = 0, ""
    while True:
        with engine.begin() as connection:
            some = old_ones.where(t.reviews.c.id > last).order_by("id").limit(_DELETED_AT_ONCE)
            if not (ids := connection.scalars(some).all()):
                break
            count, last = count + _delete_reviews(connection, t.reviews.c.id.in_(ids)), ids[-1]
    with engine.begin() as connection:
        unused = ~sa.exists().where(t.reviews.c.session == t.sessions.c.id)
        idle = connection.execute(
            sa.delete(t.sessions).where(t.sessions.c.revision < first, unused)
        )
        orphaned = ~sa.exists().where(t.reviews.c.session == t.outcomes.c.session)
        connection.execute(sa.delete(t.outcomes).where(orphaned))
    if count or idle.rowcount:
        _sweep(engine)
    return count


def _sweep(engine: sa.Engine) -> None:
    chunks.sweep(engine)
    if engine.dialect.name == "sqlite":  # Or the bytes stay in its log.
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def _erase_records(connection: sa.Connection, user: str) -> int:
    """A session is one user's, so all of it goes, though only one request may have named them."""
    owners = (
        (t.reviews.c.session, t.reviews),
        (t.outcomes.c.session, t.outcomes),
        (t.sessions.c.id, t.sessions),
    )
    named = sa.union(*(sa.select(name).where(table.c.user == user) for name, table in owners))
    names = set(filter(None, connection.scalars(named)))
    # A session with no user goes by its own name.
    has_user = (sa.select(n).where(n == user, table.c.user.is_not(None)) for n, table in owners)
    names |= set() if connection.execute(sa.union(*has_user)).first() else {user}
    theirs = [t.reviews.c.user == user, *(t.reviews.c.session == name for name in names)]
    tool = sa.select(t.reviews.c.tool)
    tools = {name for which in theirs for name in connection.scalars(tool.where(which).distinct())}
    count = sum(_delete_reviews(connection, which) for which in theirs)
    gone = (name for name in tools if not connection.scalar(tool.filter_by(tool=name).limit(1)))
    drop_tool_names(connection, gone)
    sessions = [{"id": name} for name in names]
    for column in (t.sessions.c.id, t.outcomes.c.session) if sessions else ():
        connection.execute(sa.delete(column.table).where(column == sa.bindparam("id")), sessions)
    return count


def _delete_reviews(connection: sa.Connection, which: sa.ColumnElement[bool]) -> int:
    for table in t.OF_A_REVIEW:
        ids = sa.select(t.reviews.c.id).where(which)
        connection.execute(sa.delete(table).where(table.c.review_id.in_(ids)))
    return connection.execute(sa.delete(t.reviews).where(which)).rowcount


def _erase_learned(connection: sa.Connection, user: str) -> int:
    theirs = sa.select(t.provenance.c.key).filter_by(owner=user)
    shared = sa.select(t.provenance.c.key).where(t.provenance.c.owner != user)
    only_theirs = t.texts.c.key.in_(theirs) & t.texts.c.key.not_in(shared)
    count = connection.execute(sa.delete(t.texts).where(only_theirs)).rowcount
    connection.execute(sa.delete(t.provenance).filter_by(owner=user))
    connection.execute(sa.delete(t.wiki).where(t.wiki.c.key.not_in(sa.select(t.texts.c.key))))
    return count
