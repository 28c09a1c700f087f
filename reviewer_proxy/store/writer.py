"""Commits rows in groups on one thread, so that many requests share each sync to disk."""

import asyncio
import contextlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import sqlalchemy as sa
import structlog
from sqlalchemy.dialects.sqlite import Insert, insert

from reviewer_proxy.domain.errors import Unavailable
from reviewer_proxy.domain.verbatim import Verbatim
from reviewer_proxy.store import chunks, tables

Row = dict[str, Any]

_LINGER_SECONDS = 0.2
_GROUP_BYTES = 4 * 2**20
_BACKLOG_BYTES = 64 * 2**20
_ROW_BYTES = 1024
_KNOWN_CHUNKS = 500_000
_ERASURES = sa.select(sa.func.count()).where(tables.changes.c.kind == "erasure")


class _Entry(NamedTuple):
    table: sa.Table
    row: Row
    #: Columns whose text goes into chunks.
    texts: Mapping[str, Verbatim | None]
    session: str | None
    size: int


class Writer:
    def __init__(self, engine: sa.Engine) -> None:
        self._connection = engine.connect()
        self._upserts = {table: _upsert(table) for table in tables.metadata.sorted_tables}
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="store")
        self._loop = asyncio.get_running_loop()
        # Entries stay here until they are on disk, so a failed commit loses nothing.
        self._unwritten: list[_Entry] = []
        self._backlog = 0
        self._waiters: list[asyncio.Future[bool]] = []
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._stored_chunks: set[str] = set()
        self._erasures = 0
        self._task = asyncio.create_task(self._commit_forever())

    def add(
        self,
        table: sa.Table,
        row: Row,
        session: str | None = None,
        **texts: Verbatim | None,
    ) -> None:
        """Queue a row. It replaces any row with the same key."""
        size = _ROW_BYTES + len(row.get("document", b""))
        size += sum(len(text.data) for text in texts.values() if text and not text.stored_as)
        self._unwritten.append(_Entry(table, row, texts, session, size))
        self._backlog += size
        if self._backlog > _GROUP_BYTES:
            self._due.set()
        self._commit_soon()

    @property
    def is_behind(self) -> bool:
        return self._backlog > _BACKLOG_BYTES

    def holds_rows_of(self, session: str) -> bool:
        return any(entry.session == session for entry in self._unwritten)

    async def sync(self) -> None:
        """Return once all that was added so far is on disk."""
        if not self._unwritten:
            return
        waiter = self._loop.create_future()
        self._waiters.append(waiter)
        self._due.set()
        if not await waiter:
            raise Unavailable("the store cannot be written")

    async def close(self) -> None:
        with contextlib.suppress(Unavailable):
            await self.sync()
        if self._unwritten:
            structlog.get_logger().error("records lost at shutdown", rows=len(self._unwritten))
        self._task.cancel()
        self._thread.shutdown()
        self._connection.close()

    def _commit_soon(self) -> None:
        self._timer = self._timer or self._loop.call_later(_LINGER_SECONDS, self._time_is_up)

    def _time_is_up(self) -> None:
        self._timer = None
        self._due.set()

    async def _commit_forever(self) -> None:
        while await self._due.wait():
            await asyncio.sleep(0)  # Requests that have arrived already can join this group.
            self._due.clear()
            waiters, self._waiters = self._waiters, []
            committed = await self._commit_group(self._unwritten[:])
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(committed)

    async def _commit_group(self, group: list[_Entry]) -> bool:
        if not group:
            return True
        new_chunks: dict[str, Row] = {}
        keys: dict[Verbatim, str] = {}
        rows: dict[sa.Table, list[Row]] = {}
        for entry in group:
            for column, text in entry.texts.items():
                if text and text not in keys:
                    known = text.stored_as if text.erasures == self._erasures else None
                    keys[text] = known or chunks.split(text.data, self._stored_chunks, new_chunks)
                entry.row[column] = text and keys[text]
            rows.setdefault(entry.table, []).append(entry.row)
        if new_chunks:
            rows[tables.chunks] = list(new_chunks.values())

        try:
            erasures = await self._loop.run_in_executor(self._thread, self._write, rows, bool(keys))
        except Exception as error:
            cause = getattr(error, "orig", None) or type(error).__name__
            structlog.get_logger().error("store write failed; will retry", cause=str(cause))
            self._commit_soon()
            return False

        if erasures != self._erasures:
            self._erasures = erasures
            self._stored_chunks.clear()
            return await self._commit_group(group)
        del self._unwritten[: len(group)]
        self._backlog -= sum(entry.size for entry in group)
        for text, key in keys.items():
            text.stored_as, text.erasures = key, erasures
        if len(self._stored_chunks) > _KNOWN_CHUNKS:
            self._stored_chunks.clear()
        self._stored_chunks.update(new_chunks)
        return True

    def _write(self, rows: dict[sa.Table, list[Row]], has_texts: bool) -> int:
        """Writes nothing after an unknown erasure, which may have taken chunks that rows share."""
        with self._connection.begin() as transaction:
            for table, some in rows.items():
                self._connection.execute(self._upserts[table], some)
            erasures = self._connection.scalar(_ERASURES) or 0 if has_texts else self._erasures
            if erasures != self._erasures:
                transaction.rollback()
        return erasures


def _upsert(table: sa.Table) -> Insert:
    statement = insert(table)
    changes = {c.name: statement.excluded[c.name] for c in table.columns if not c.primary_key}
    if table is tables.chunks or not changes:
        return statement.on_conflict_do_nothing()
    return statement.on_conflict_do_update(index_elements=table.primary_key, set_=changes)
