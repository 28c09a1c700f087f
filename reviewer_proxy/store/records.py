"""The store as the rest of the program sees it."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec
import sqlalchemy as sa

from reviewer_proxy.domain.catalogue import Catalogue
from reviewer_proxy.domain.conversation import Transcript
from reviewer_proxy.domain.errors import Unavailable
from reviewer_proxy.domain.figures import Report
from reviewer_proxy.domain.record import Label, Result, Review
from reviewer_proxy.store import chunks
from reviewer_proxy.store.database import open_database
from reviewer_proxy.store.documents import read_review, review_fields
from reviewer_proxy.store.erasure import Erased, erase
from reviewer_proxy.store.reports import read_reports
from reviewer_proxy.store.shelf import Shelf
from reviewer_proxy.store.tables import labels, outcomes, results, reviews, sessions
from reviewer_proxy.store.writer import Writer

_T = TypeVar("_T")

# Built once, since every new session runs them.
_NAMED = sa.bindparam("session", type_=sa.Text)
_SESSION = sa.select(sessions).where(sessions.c.id == _NAMED)
_SESSION_REVIEWS = (
    sa.select(reviews.c.document).where(reviews.c.session == _NAMED).order_by(reviews.c.id)
)


class Record(msgspec.Struct, frozen=True):
    review: Review
    results: list[Result]
    labels: list[Label]
    messages: bytes | None
    tools: bytes | None


class StoredSession(msgspec.Struct, frozen=True):
    reviews: list[Review]
    results: list[Result]
    messages: bytes | None = None
    tools: bytes | None = None
    whole: bool = True


class Store:
    """Each `add_` reaches the disk within a second, or by the end of the next `sync`."""

    def __init__(self, path: Path) -> None:
        self._engine = open_database(path)
        self._writer = Writer(self._engine)
        self.shelf = Shelf(self._engine)

    def add_review(self, review: Review, transcript: Transcript, catalogue: Catalogue) -> None:
        first = review.verdicts[0] if review.verdicts else None
        row = {
            "id": review.id,
            "session": review.session,
            "user": review.user,
            "retry_of": review.retry_of,
            "mode": review.mode,
            "decision": review.verdict and review.verdict.decision,
            "choice": review.choice,
            "first_rejected": bool(first and first.rejects),
            "unchanged": review.unchanged,
            "document": msgspec.json.encode(review_fields(review)),
        }
        self._writer.add(
            reviews, row, review.session, messages=transcript.source, tools=catalogue.source
        )

    def add_result(self, result: Result, session: str | None) -> None:
        document = msgspec.json.encode(result)
        row = {"review_id": result.review_id, "position": result.position, "document": document}
        self._writer.add(results, row, session)

    def add_label(self, label: Label) -> None:
        self._writer.add(labels, msgspec.structs.asdict(label) | {"created_at": time.time()})

    def add_session(self, session: str, transcript: Transcript, catalogue: Catalogue) -> None:
        row = {"id": session, "whole": transcript.whole}
        self._writer.add(sessions, row, session, messages=transcript.source, tools=catalogue.source)

    def add_outcome(self, session: str, user: str | None, passed: bool | None, said: str) -> None:
        row = {"session": session, "user": user, "passed": passed, "feedback": said}
        self._writer.add(outcomes, row)

    async def erase(self, user: str) -> Erased:
        await self.sync()
        try:
            return await asyncio.to_thread(erase, self._engine, user)
        except sa.exc.DBAPIError as error:
            raise Unavailable("the store cannot be written") from error

    async def sync(self) -> None:
        await self._writer.sync()

    @property
    def is_behind(self) -> bool:
        return self._writer.is_behind

    async def make_room(self) -> None:
        """Hold the caller back while unwritten records pile up."""
        if self.is_behind:
            await self.sync()

    async def record(self, review_id: str) -> Record | None:
        await self.sync()
        return await self._read(lambda connection: _record(connection, review_id))

    async def session(self, session: str) -> StoredSession:
        if self._writer.holds_rows_of(session):
            await self.sync()
        return await self._read(lambda connection: _session(connection, session))

    async def reports(self) -> list[Report]:
        with contextlib.suppress(Unavailable):
            await self.sync()
        return await self._read(read_reports)

    async def aclose(self) -> None:
        await self._writer.close()
        self._engine.dispose()

    async def _read(self, query: Callable[[sa.Connection], _T]) -> _T:
        def run() -> _T:
            with self._engine.connect() as connection:
                return query(connection)

        try:
            return await asyncio.to_thread(run)
        except sa.exc.DBAPIError as error:
            raise Unavailable("the store cannot be read") from error


def _record(connection: sa.Connection, review_id: str) -> Record | None:
    row = connection.execute(sa.select(reviews).where(reviews.c.id == review_id)).first()
    if row is None:
        return None
    return Record(
        review=read_review(row.document),
        labels=labels_of(connection, review_id),
        results=results_of(connection, reviews.c.id == review_id),
        messages=chunks.join(connection, row.messages),
        tools=chunks.join(connection, row.tools),
    )


def _session(connection: sa.Connection, session: str) -> StoredSession:
    named = {"session": session}
    past = [read_review(document) for document in connection.scalars(_SESSION_REVIEWS, named)]
    outcomes = results_of(connection, reviews.c.session == session) if past else []
    row = connection.execute(_SESSION, named).first()
    if row is None:
        return StoredSession(past, outcomes)
    messages, tools = chunks.join(connection, row.messages), chunks.join(connection, row.tools)
    return StoredSession(past, outcomes, messages, tools, row.whole)


def labels_of(connection: sa.Connection, review_id: str) -> list[Label]:
    fields = (labels.c[name] for name in Label.__struct_fields__)
    labelled = connection.execute(sa.select(*fields).where(labels.c.review_id == review_id))
    return [Label(*each) for each in labelled]


def results_of(connection: sa.Connection, which: sa.ColumnElement[bool]) -> list[Result]:
    query = sa.select(results.c.document).join(reviews, reviews.c.id == results.c.review_id)
    documents = connection.scalars(query.where(which).order_by(*results.primary_key))
    return [msgspec.json.decode(document, type=Result) for document in documents]
