"""Commits rows in groups on one thread, so that many requests share each sync to disk."""

import asyncio
import contextlib
import operator
import weakref
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import sqlalchemy as sa

from reviewer_proxy.core.errors import Unavailable
from reviewer_proxy.core.log import get_logger
from reviewer_proxy.core.secrets.echoes import Known
from reviewer_proxy.core.strict_json import RawJson
from reviewer_proxy.store import chunks, tables
from reviewer_proxy.store.database import TIMEOUT_SECONDS, cause_of, insert
from reviewer_proxy.store.masking import Masking

Row = dict[str, Any]

_LINGER_SECONDS = 0.2
_GROUP_BYTES = 4 * 2**20
_BACKLOG_BYTES = 64 * 2**20
_ROW_BYTES = 1024
_KNOWN_CHUNKS = 50_000
_SWEEPS = sa.select(tables.facts.c.sweep).with_for_update(read=True)


class _Entry(NamedTuple):
    table: sa.Table
    row: Row
    #: Columns whose text goes into chunks.
    texts: Mapping[str, RawJson | None]
    session: str | None
    size: int
    masking: Masking | None


class _StoredText(NamedTuple):
    key: str
    #: The session's secrets that were masked in it. Once there are more, it is stored anew.
    known: Known


class Writer:
    def __init__(self, engine: sa.Engine) -> None:
        self._connection = engine.connect()
        self._upserts = {t: upsert(self._connection, t) for t in tables.metadata.sorted_tables}
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="store")
        self._loop = asyncio.get_running_loop()
        # Entries stay here until they are on disk, so a failed commit loses nothing.
        self._unwritten: list[_Entry] = []
        self._backlog = 0
        self._waiters: list[asyncio.Future[bool]] = []
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._stored_chunks: set[str] = set()
        self._stored_texts = weakref.WeakKeyDictionary[RawJson, _StoredText]()
        self._sweeps = 0
        self._is_stalled = False
        #: Whether the last commit failed, or this one is overdue.
        self.is_failing = False
        self._task = asyncio.create_task(self._commit_forever())

    def add(
        self,
        table: sa.Table,
        row: Row,
        session: str | None = None,
        masking: Masking | None = None,
        **texts: RawJson | None,
    ) -> None:
        """Queue a row. It replaces any row with the same key. Texts need a `masking`."""
        size = _ROW_BYTES + len(row.get("document", b""))
        for text in texts.values():
            size += len(text.data) if text and text not in self._stored_texts else 0
        self._unwritten.append(_Entry(table, row, texts, session, size, masking))
        self._backlog += size
        if self._backlog > _GROUP_BYTES and not self.is_failing:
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
        if not self._is_stalled:
            waiter = self._loop.create_future()
            self._waiters.append(waiter)
            self._due.set()
            if await waiter:
                return
        raise Unavailable("the store cannot be written")

    async def close(self) -> None:
        with contextlib.suppress(Unavailable):
            await self.sync()
        if self._unwritten:
            get_logger().error("records lost at shutdown", rows=len(self._unwritten))
        self._task.cancel()
        self._thread.submit(self._connection.close)
        self._thread.shutdown(wait=not self._is_stalled)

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
            watchdog = self._loop.call_later(TIMEOUT_SECONDS, self._give_up_waiting, waiters)
            committed = await self._commit_group(self._unwritten[:])
            watchdog.cancel()
            self._is_stalled, self.is_failing = False, not committed
            _tell(waiters, committed)
            if not committed:  # Each try sends the whole backlog, so they must not follow closely.
                self._commit_soon()
                await asyncio.sleep(_LINGER_SECONDS)

    def _give_up_waiting(self, waiters: list[asyncio.Future[bool]]) -> None:
        self._is_stalled = self.is_failing = True
        _tell([*waiters, *self._waiters], False)

    async def _commit_group(self, group: list[_Entry]) -> bool:
        if not group:
            return True
        new_chunks: dict[str, Row] = {}
        keys: dict[RawJson, _StoredText] = {}
        rows: dict[sa.Table, list[Row]] = {}
        for entry in group:
            for column, text in entry.texts.items():
                if text:
                    assert entry.masking
                    known = entry.masking.recall(text.data) if column == "messages" else ()
                    stored = keys.get(text) or self._stored_texts.get(text)
                    if not stored or stored.known != known:
                        key = chunks.split(
                            text.data, entry.masking, self._stored_chunks, new_chunks
                        )
                        stored = _StoredText(key, known)
                    keys[text] = stored
                entry.row[column] = text and keys[text].key
            rows.setdefault(entry.table, []).append(entry.row)
        if new_chunks:
            rows[tables.chunks] = [row | {"sweep": self._sweeps} for row in new_chunks.values()]

        try:
            sweeps = await self._loop.run_in_executor(self._thread, self._write, rows, bool(keys))
        except Exception as error:
            if not self.is_failing:
                get_logger().error("store write failed; will retry", cause=cause_of(error))
            return False

        if sweeps != self._sweeps or len(self._stored_chunks) > _KNOWN_CHUNKS:
            self._stored_chunks.clear()
        if sweeps != self._sweeps:
            self._sweeps = sweeps
            self._stored_texts.clear()
            return await self._commit_group(group)
        del self._unwritten[: len(group)]
        self._backlog -= sum(entry.size for entry in group)
        self._stored_texts.update(keys)
        self._stored_chunks.update(new_chunks)
        return True

    def _write(self, rows: dict[sa.Table, list[Row]], has_texts: bool) -> int:
        try:
            return self._transact(rows, has_texts)
        except sa.exc.DBAPIError as error:
            if error.connection_invalidated:  # The database may have restarted while we were idle.
                return self._transact(rows, has_texts)
            raise

    def _transact(self, rows: dict[sa.Table, list[Row]], has_texts: bool) -> int:
        """Writes nothing after an unknown sweep, which may take chunks that these rows share."""
        with self._connection.begin() as transaction:
            # In one order everywhere, so that replicas cannot deadlock.
            for table in sorted(rows, key=operator.attrgetter("name")):
                by_key = operator.itemgetter(*table.primary_key.columns.keys())
                self._connection.execute(self._upserts[table], sorted(rows[table], key=by_key))
            sweeps = self._connection.scalar(_SWEEPS) or 0 if has_texts else self._sweeps
            if sweeps != self._sweeps:
                transaction.rollback()
        return sweeps


def _tell(waiters: list[asyncio.Future[bool]], committed: bool) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(committed)


def upsert(connection: sa.Connection, table: sa.Table) -> sa.Insert:
    statement = insert(connection, table)
    new = statement.excluded
    changes: dict[str, Any] = {c.name: new[c.name] for c in table.columns if not c.primary_key}
    if table is tables.chunks:
        changes = {"sweep": new.sweep}
    elif table is tables.activity:
        changes = {"value": table.c.value + new.value}
    if not changes:
        return statement.on_conflict_do_nothing()
    return statement.on_conflict_do_update(index_elements=table.primary_key, set_=changes)
