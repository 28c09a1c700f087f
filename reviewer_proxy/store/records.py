"""The store as serving sees it."""

import asyncio
import contextlib
import fcntl
import mmap
import os
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Concatenate, ParamSpec, TypeVar

import msgspec
import sqlalchemy as sa
from cachetools import TTLCache

from reviewer_proxy.config.settings import StoreConfig
from reviewer_proxy.core.conversation import Transcript
from reviewer_proxy.core.errors import Unavailable
from reviewer_proxy.core.record import CLIENT_RUNS, Label, Result, Review, new_id
from reviewer_proxy.core.secrets.echoes import Echoes
from reviewer_proxy.core.secrets.marks import Override
from reviewer_proxy.core.secrets.masker import mask_text
from reviewer_proxy.core.secrets.placeholders import Keyed
from reviewer_proxy.core.toolset import NO_TOOLSET, ToolSet
from reviewer_proxy.store import tables
from reviewer_proxy.store.activity import Sums
from reviewer_proxy.store.approvals import last_deadline
from reviewer_proxy.store.bundles import BundleRepository
from reviewer_proxy.store.database import TIMEOUT_SECONDS, open_database
from reviewer_proxy.store.documents import review_row
from reviewer_proxy.store.masking import Masking, mask_key
from reviewer_proxy.store.reading import (
    KnownRecords,
    SessionUpdate,
    label_row,
    local_key,
    session_update,
)
from reviewer_proxy.store.writer import Writer

_T = TypeVar("_T")
_P = ParamSpec("_P")

_MOST_AWAITED, _AWAITED_SECONDS = 1024, 600


class PeerDetector:
    """Each process locks a one-byte file beside the SQLite file, and one that is not first sets it.

    The byte is mapped into memory, since every request looks at it.
    """

    def __init__(self, settings: StoreConfig) -> None:
        self._byte: mmap.mmap | bytes = b"\1"
        if not settings.is_sqlite:
            return
        file = os.open(f"{settings.path.resolve()}-proxies", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.pwrite(file, b"\0", 0)
            fcntl.flock(file, fcntl.LOCK_SH)
        except BlockingIOError:
            fcntl.flock(file, fcntl.LOCK_SH)
            os.pwrite(file, b"\1", 0)
        self._byte = mmap.mmap(file, 1)  # It keeps the file open, and so the lock.
        os.close(file)

    def __bool__(self) -> bool:
        return bool(self._byte[0])

    def leave(self) -> None:
        self._byte = b"\1"


class Store:
    """Each `add_` reaches the disk within a second, or by the end of the next `sync`."""

    def __init__(self, settings: StoreConfig) -> None:
        self.settings = settings
        self.engine = open_database(settings)
        self.repository = BundleRepository(self.engine)
        self.sums = Sums()
        with self.engine.connect() as connection:
            self.secret = local_key(connection)
            self.mask_key = mask_key(connection)
            #: Until then some approval may be unused. Other processes' are learned of in a second.
            self.allowed_until = last_deadline(connection)
        #: Which arguments the operator calls secret or visible, for the calls in conversations.
        self.overrides: Sequence[Override] = ()
        #: By session, for as long as that is in memory: the secrets that it has revealed.
        self.session_secrets = weakref.WeakValueDictionary[str, Echoes]()
        self._keyed = Keyed(self.mask_key)
        # For the few reviews that held a secret, which a result may repeat.
        self._maskings: TTLCache[str, Masking] = TTLCache(_MOST_AWAITED, _AWAITED_SECONDS)
        self._peers = PeerDetector(settings)
        self._writer = Writer(self.engine)
        # Its own threads, so that no agent waits behind an operator's export.
        self._threads = ThreadPoolExecutor(4, thread_name_prefix="store")

    @property
    def is_shared(self) -> bool:
        """Whether another process may have changed what this one remembers."""
        return bool(self._peers)

    @property
    def is_behind(self) -> bool:
        return self._writer.is_behind

    @property
    def is_failing(self) -> bool:
        return self._writer.is_failing

    def add_review(self, review: Review, transcript: Transcript, toolset: ToolSet) -> None:
        texts = {"messages": transcript.source, "tools": toolset.source}
        masking = self._masking(review.session, toolset)
        row = review_row(review, masking)
        self._writer.add(tables.reviews, row, review.session, masking, **texts)
        if masking.may_know_secrets and review.door not in CLIENT_RUNS:
            self._maskings[review.id] = masking

    def add_result(self, result: Result, session: str | None) -> None:
        document, outcome = msgspec.json.encode(result), result.outcome
        if outcome.text or outcome.receipt or outcome.location:
            masking = self._maskings.get(result.review_id) or self._masking(session, NO_TOOLSET)
            document = masking.document(document)
        row = {"review_id": result.review_id, "position": result.position, "document": document}
        self._writer.add(tables.results, row, session)

    def add_linkable(self, review_id: str) -> None:
        self._writer.add(tables.linkable, {"id": new_id(), "review_id": review_id})

    def forget(self) -> None:
        """After an erasure."""
        self._maskings.clear()

    def add_label(self, label: Label) -> None:
        self._writer.add(tables.labels, label_row(label))

    def add_session(
        self,
        session: str,
        user: str | None,
        revision: str,
        transcript: Transcript,
        toolset: ToolSet,
    ) -> None:
        row = {"id": session, "user": user, "revision": revision, "whole": transcript.whole}
        texts = {"messages": transcript.source, "tools": toolset.source}
        masking = self._masking(session, toolset)
        self._writer.add(tables.sessions, row, session, masking, **texts)

    def add_outcome(self, session: str, user: str | None, passed: bool | None, said: str) -> None:
        row = {"session": session, "user": user, "passed": passed, "feedback": mask_text(said)}
        self._writer.add(tables.outcomes, row)

    def add_sums(self) -> None:
        for row in () if self.is_behind else self.sums.take():
            self._writer.add(tables.activity, row)

    async def sync(self) -> None:
        await self._writer.sync()

    async def share(self) -> None:
        """Let other processes see what was added, before the agent can turn to one of them."""
        if self.is_shared and not self.is_failing:
            with contextlib.suppress(Unavailable):
                await self.sync()

    async def make_room(self) -> None:
        """Hold the caller back while unwritten records pile up."""
        if self.is_behind:
            await self.sync()

    async def session_update(self, session: str, known: KnownRecords) -> SessionUpdate:
        if self._writer.holds_rows_of(session) and not self.is_failing:
            await self.sync()
        if self.is_failing and (self.is_shared or self._writer.holds_rows_of(session)):
            raise Unavailable("the store cannot be written")
        update = await self.ask(session_update, session, known)
        self.expect_approvals(update.allowed_until)
        return update

    def expect_approvals(self, until: float) -> None:
        self.allowed_until = max(self.allowed_until, until)

    async def ask(
        self,
        query: Callable[Concatenate[sa.Connection, _P], _T],
        *args: _P.args,
        **kwargs: _P.kwargs,
    ) -> _T:
        """One short transaction, for which an agent waits. Raises Unavailable."""
        work = self._threads.submit(lambda: self._transact(query, *args, **kwargs))
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return await asyncio.wrap_future(work)
        except TimeoutError:
            raise Unavailable("the store gave no answer in time") from None

    async def transact(
        self,
        query: Callable[Concatenate[sa.Connection, _P], _T],
        *args: _P.args,
        **kwargs: _P.kwargs,
    ) -> _T:
        """One transaction of any length, which sees all that was added. Raises Unavailable."""
        return await self.in_thread(lambda: self._transact(query, *args, **kwargs))

    async def in_thread(self, work: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """As `transact`, for what opens its own transactions."""
        self.add_sums()
        with contextlib.suppress(Unavailable):  # A full disk can still be read.
            await self.sync()
        try:
            return await asyncio.to_thread(work, *args, **kwargs)
        except sa.exc.SQLAlchemyError as error:
            raise Unavailable("the store cannot be used") from error

    async def aclose(self) -> None:
        self.add_sums()
        await self._writer.close()
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.engine.dispose()
        self._peers.leave()

    def _masking(self, session: str | None, toolset: ToolSet) -> Masking:
        known = self.session_secrets.get(session) if session else None
        return Masking(self._keyed, toolset, self.overrides, known)

    def _transact(
        self,
        query: Callable[Concatenate[sa.Connection, _P], _T],
        *args: _P.args,
        **kwargs: _P.kwargs,
    ) -> _T:
        try:
            with self.engine.begin() as connection:
                return query(connection, *args, **kwargs)
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            raise Unavailable("the store cannot be used") from error
