"""Stores a growing conversation once.

A text is cut into chunks, each keyed by the hash of all the text up to its end. Texts with a
common prefix so share all but the last of that prefix's chunks.
"""

import hashlib
from typing import Any

import sqlalchemy as sa

from reviewer_proxy.domain.record import new_id
from reviewer_proxy.store.tables import chunks

CHUNK_BYTES = 4096


def split(data: bytes, stored: set[str], rows: dict[str, dict[str, Any]]) -> str:
    """Add the chunks that are not stored yet to `rows`, and return the key of the whole."""
    view = memoryview(data)
    running = hashlib.sha256()
    key = ""
    for start in range(0, len(data), CHUNK_BYTES):
        piece = view[start : start + CHUNK_BYTES]
        previous = key
        if len(piece) == CHUNK_BYTES:
            running.update(piece)
            key = running.hexdigest()[:40]
        else:
            key = new_id()  # No longer text shares it, and an ordered key is cheaper to index.
        if key not in stored and key not in rows:
            rows[key] = {"key": key, "previous": previous or None, "data": bytes(piece)}
    return key


def join(connection: sa.Connection, key: str | None) -> bytes | None:
    if key is None:
        return None
    last = sa.select(chunks.c.previous, chunks.c.data, sa.literal(0).label("depth"))
    chain = last.where(chunks.c.key == key).cte(recursive=True)
    earlier = sa.select(chunks.c.previous, chunks.c.data, chain.c.depth + 1)
    chain = chain.union_all(earlier.where(chunks.c.key == chain.c.previous))
    return b"".join(connection.scalars(sa.select(chain.c.data).order_by(chain.c.depth.desc())))
