"""Stores a growing conversation once.

A text is cut into chunks, each keyed by the hash of all the text up to its end. Texts with a
common prefix so share all but the last of that prefix's chunks.
"""

import hashlib
import itertools
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from reviewer_proxy.core.record import new_id
from reviewer_proxy.store.database import batches
from reviewer_proxy.store.masking import Masking
from reviewer_proxy.store.tables import chunks, facts, reviews, sessions

CHUNK_BYTES = 4096
_LONGEST_SECRET = 8192
_DELETED_AT_ONCE = 1000


def split(data: bytes, masking: Masking, stored: set[str], rows: dict[str, dict[str, Any]]) -> str:
    """Add the chunks that are not stored yet to `rows`, and return the key of the whole."""
    keys = list(_keys(data))
    # Keys are those of masked text, so a prefix that is stored as it stands has no secret.
    clean = CHUNK_BYTES * sum(key in stored or key in rows for key in keys)
    if (masked := masking.document(data, max(0, clean - _LONGEST_SECRET))) is not data:
        data, keys = masked, list(_keys(masked))
    for number, (previous, key) in enumerate(itertools.pairwise([None, *keys])):
        if key and key not in stored and key not in rows:
            piece = data[number * CHUNK_BYTES : (number + 1) * CHUNK_BYTES]
            rows[key] = {"key": key, "previous": previous, "data": piece}
    return keys[-1] if keys else ""


def _keys(data: bytes) -> Iterator[str]:
    view, running = memoryview(data), hashlib.sha256()
    for end in range(CHUNK_BYTES, len(data) + 1, CHUNK_BYTES):
        running.update(view[end - CHUNK_BYTES : end])
        yield running.hexdigest()[:40]
    if len(data) % CHUNK_BYTES:
        yield new_id()  # No longer text shares it, and an ordered key is cheaper to index.


def join(connection: sa.Connection, key: str | None) -> bytes | None:
    if key is None:
        return None
    return b"".join(connection.scalars(_JOINED, {"key": key}))


def sweep(engine: sa.Engine) -> None:
    """Delete the chunks that nothing uses, without keeping writers waiting.

    Once the count of sweeps has risen, a writer stamps each chunk that it relies on with it.
    """
    with engine.begin() as connection:
        count = sa.update(facts).values(sweep=facts.c.sweep + 1).returning(facts.c.sweep)
        is_stale = chunks.c.sweep < connection.execute(count).scalar_one()
    ends = (table.c[name] for table in (reviews, sessions) for name in ("messages", "tools"))
    last = sa.union(*(sa.select(end.label("key")) for end in ends)).subquery()
    used = sa.select(last.c.key).cte(recursive=True)
    used = used.union(sa.select(chunks.c.previous).where(chunks.c.key == used.c.key))
    with engine.connect() as connection:
        unused = connection.scalars(sa.except_(sa.select(chunks.c.key), used.select())).all()
    for some in batches(unused, _DELETED_AT_ONCE):
        with engine.begin() as connection:
            connection.execute(sa.delete(chunks).where(chunks.c.key.in_(some), is_stale))


def _joined() -> sa.Select[bytes]:
    last = sa.select(chunks.c.previous, chunks.c.data, sa.literal(0).label("depth"))
    chain = last.where(chunks.c.key == sa.bindparam("key")).cte(recursive=True)
    earlier = sa.select(chunks.c.previous, chunks.c.data, chain.c.depth + 1)
    chain = chain.union_all(earlier.where(chunks.c.key == chain.c.previous))
    return sa.select(chain.c.data).order_by(chain.c.depth.desc())


_JOINED = _joined()
