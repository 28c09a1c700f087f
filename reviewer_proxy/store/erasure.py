"""Deletes a user's traces, and whatever was learned from them alone."""

import contextlib
import sqlite3
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from reviewer_proxy.store import tables as t
from reviewer_proxy.store.shelf import note_change


class Erased(NamedTuple):
    reviews: int
    traces: int
    #: Memories, skills, wiki entries and other learned texts.
    learned: int


def erase(engine: sa.Engine, user: str) -> Erased:
    with engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA secure_delete = ON")  # Or the bytes stay in the file.
        erased = Erased(
            _erase_records(connection, user),
            connection.execute(sa.delete(t.traces).filter_by(owner=user)).rowcount,
            _erase_learned(connection, user),
        )
        note_change(connection, "erasure")
        connection.commit()
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    if (kept := answers_folder(engine) / "answers.db").exists():  # They may quote the user.
        with contextlib.closing(sqlite3.connect(kept)) as answers:
            answers.executescript("PRAGMA secure_delete = ON; DELETE FROM answers")
    return erased


def answers_folder(engine: sa.Engine) -> Path:
    """Where learners keep their models' answers, unless they are told another place."""
    return Path(f"{engine.url.database}.answers")


def _erase_records(connection: sa.Connection, user: str) -> int:
    """A session is one user's, so all of it goes, though only one request may have named them."""
    named = sa.union(
        sa.select(t.reviews.c.session).filter_by(user=user),
        sa.select(t.outcomes.c.session).filter_by(user=user),
        sa.select(sa.literal(user)),  # A session with no user goes by its own name.
    )
    theirs = t.reviews.c.session.in_(named) | (t.reviews.c.user == user)
    for table in (t.results, t.labels):
        ids = sa.select(t.reviews.c.id).where(theirs)
        connection.execute(sa.delete(table).where(table.c.review_id.in_(ids)))
    sessions = [{"id": each} for each in connection.scalars(named) if each]
    count = connection.execute(sa.delete(t.reviews).where(theirs)).rowcount
    for column in (t.sessions.c.id, t.outcomes.c.session) if sessions else ():
        connection.execute(sa.delete(column.table).where(column == sa.bindparam("id")), sessions)

    ends = (table.c[name] for table in (t.reviews, t.sessions) for name in ("messages", "tools"))
    last = sa.union(*(sa.select(end.label("key")) for end in ends)).subquery()
    used = sa.select(last.c.key).cte(recursive=True)
    used = used.union(sa.select(t.chunks.c.previous).where(t.chunks.c.key == used.c.key))
    kept = sa.select(used.c.key).where(used.c.key.is_not(None))
    connection.execute(sa.delete(t.chunks).where(t.chunks.c.key.not_in(kept)))
    return count


def _erase_learned(connection: sa.Connection, user: str) -> int:
    theirs = sa.select(t.provenance.c.key).filter_by(owner=user)
    shared = sa.select(t.provenance.c.key).where(t.provenance.c.owner != user)
    only_theirs = t.texts.c.key.in_(theirs) & t.texts.c.key.not_in(shared)
    count = connection.execute(sa.delete(t.texts).where(only_theirs)).rowcount
    connection.execute(sa.delete(t.provenance).filter_by(owner=user))
    connection.execute(sa.delete(t.wiki).where(t.wiki.c.key.not_in(sa.select(t.texts.c.key))))
    return count
