"""Keeps busy sessions in memory, and in step with the store where other processes share it."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

from cachetools import LRUCache
from msgspec.structs import asdict

from reviewer_proxy.domain.calls import Call, calls_in
from reviewer_proxy.domain.catalogue import Catalogue
from reviewer_proxy.domain.conversation import Conversation, Transcript
from reviewer_proxy.domain.errors import Unavailable
from reviewer_proxy.domain.record import Door, Result, Review, new_id
from reviewer_proxy.domain.restoring import StoredConversation, StoredTranscript
from reviewer_proxy.flows.session import Session
from reviewer_proxy.store import claims
from reviewer_proxy.store.reading import Known, Supplied
from reviewer_proxy.store.records import Store
from reviewer_proxy.wire.chat import read_catalogue, read_transcript

_CACHE_BYTES = 128 * 2**20
_LEASE_SECONDS = 15

#: Raises Unavailable unless the turn to write has been ours throughout.
Confirm = Callable[[], Awaitable[None]]


class StoredSession(Session):
    """Its conversation can have the secrets put back that the store masked."""

    def __init__(self, session_id: str, mask_key: str) -> None:
        super().__init__(session_id)
        self._mask_key = mask_key
        self._masked_calls: dict[bytes, Call] = {}

    def replay(self, reviews: Iterable[Review], results: Iterable[Result]) -> None:
        reviews = list(reviews)
        calls = (call for review in reviews for call in calls_in(review.drafts))
        self._masked_calls |= {c.fingerprint: c for c in calls if b"[redacted" in c.exact}
        super().replay(reviews, results)

    def conversation(self, transcript: Transcript | None, door: Door) -> Conversation:
        seen = super().conversation(transcript, door)
        known = self._masked_calls
        masked = {key: known[key] for _, key in seen.setbacks if key in known}
        return StoredConversation.of(seen, self._mask_key, masked)


class Sessions:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._recent: LRUCache[str, Session] = LRUCache(_CACHE_BYTES, lambda each: each.size)
        # A session that is in use must stay the only one of its id, even once evicted.
        self._live: weakref.WeakValueDictionary[str, Session] = weakref.WeakValueDictionary()
        #: Those that were in use during an erasure. They last only as long as their requests.
        self._outdated: weakref.WeakSet[Session] = weakref.WeakSet()

    async def get(self, session_id: str) -> Session:
        """If the store fails, the session `is_stale`, which only shadow mode puts up with."""
        session = self._live.get(session_id) or self._live.setdefault(
            session_id, StoredSession(session_id, self._store.mask_key)
        )
        if session.is_stale or self._store.is_shared:
            await self._catch_up(session)
        return session

    def forget(self) -> None:
        """After an erasure. Those that remain are rebuilt from the store."""
        self._recent.clear()
        self._outdated |= self._live.values()
        self._store.forget()

    def keep(self, session: Session) -> None:
        """Call after a change, so that the cache knows the new size."""
        with contextlib.suppress(ValueError):  # It is larger than the whole cache.
            if session not in self._outdated:
                self._recent[session.id] = session

    async def supply(
        self, session: Session, transcript: Transcript | None, catalogue: Catalogue | None
    ) -> None:
        session.refuse_if_stale()
        await self._store.make_room()
        self.update(session, transcript, catalogue)
        await self._store.share()

    def update(
        self, session: Session, transcript: Transcript | None, catalogue: Catalogue | None
    ) -> None:
        session.transcript = transcript or session.transcript
        session.catalogue = catalogue or session.catalogue
        if not self._store.is_behind:
            session.revision = f"{new_id()}.{session.transcript.mark}"
            self._store.add_session(
                session.id, session.user, session.revision, session.transcript, session.catalogue
            )
        self.keep(session)

    @contextlib.asynccontextmanager
    async def turn_to_write(self, session: Session) -> AsyncIterator[Confirm]:
        """One write at a time in a session, across all processes.

        A lease can run out while its holder is cut off. So confirm it after the write's record is
        stored: whoever holds it next is then sure to see that record.
        """
        async with session.writing:
            if not self._store.is_shared:
                yield self._confirm_alone
                return
            key, holder, pause = f"write {session.id}", new_id(), 0.005

            async def confirm() -> None:
                if not await self._store.ask(claims.renew, key, holder, _LEASE_SECONDS):
                    raise Unavailable("another write in this session overtook it")

            while not await self._store.ask(claims.claim, [key], holder, _LEASE_SECONDS):
                await asyncio.sleep(pause := min(2 * pause, 0.25))
            renewals = asyncio.create_task(_renew_forever(confirm))
            try:
                await self._catch_up(session)
                yield confirm
            finally:
                renewals.cancel()
                with contextlib.suppress(Unavailable):
                    await self._store.ask(claims.release, key, holder)

    async def _confirm_alone(self) -> None:
        if self._store.is_shared:
            raise Unavailable("another proxy joined the store, and may have overtaken it")

    async def _catch_up(self, session: Session) -> None:
        known = Known(session.noted, session.finished, session.revision)
        try:
            news = await self._store.news(session.id, known)
        except Unavailable:
            session.is_stale = True
            return
        if news.supplied and session.revision == known.revision:
            _take_in(session, news.supplied)
        session.replay(news.reviews, news.results)
        session.is_stale = False
        self.keep(session)


def _take_in(session: Session, supplied: Supplied) -> None:
    session.revision, session.user = supplied.revision, supplied.user or session.user
    if supplied.messages:
        session.transcript = read_transcript(supplied.messages, whole=supplied.whole)
        if mark := supplied.revision.partition(".")[2]:
            session.transcript = StoredTranscript(
                **asdict(session.transcript), first_mark=int(mark)
            )
    if supplied.tools:
        session.catalogue = read_catalogue(supplied.tools)


async def _renew_forever(confirm: Confirm) -> None:
    while True:
        await asyncio.sleep(_LEASE_SECONDS / 3)
        with contextlib.suppress(Unavailable):
            await confirm()
