"""Keeps busy sessions in memory, and rebuilds the others from the store."""

import contextlib
import weakref
from collections import defaultdict

from cachetools import LRUCache

from reviewer_proxy.domain.catalogue import Catalogue
from reviewer_proxy.domain.conversation import Transcript
from reviewer_proxy.domain.record import Result
from reviewer_proxy.flows.session import Session
from reviewer_proxy.store.records import Store, StoredSession
from reviewer_proxy.wire.chat import read_catalogue, read_transcript

_CACHE_BYTES = 128 * 2**20


class Sessions:
    def __init__(self, store: Store, rounds: int) -> None:
        self._store = store
        self._rounds = rounds
        self._recent: LRUCache[str, Session] = LRUCache(_CACHE_BYTES, lambda each: each.size)
        # A session that is in use must stay the only one of its id, even once evicted.
        self._live: weakref.WeakValueDictionary[str, Session] = weakref.WeakValueDictionary()

    async def get(self, session_id: str) -> Session:
        if session := self._live.get(session_id):
            return session
        stored = await self._store.session(session_id)
        session = self._live.setdefault(session_id, self._rebuild(session_id, stored))
        self.keep(session)
        return session

    def forget(self) -> None:
        """After an erasure. Those that remain are rebuilt from the store."""
        self._recent.clear()

    def keep(self, session: Session) -> None:
        """Call after a change, so that the cache knows the new size."""
        with contextlib.suppress(ValueError):  # It is larger than the whole cache.
            self._recent[session.id] = session

    async def supply(
        self, session_id: str, transcript: Transcript | None, catalogue: Catalogue | None
    ) -> None:
        await self._store.make_room()
        self.update(await self.get(session_id), transcript, catalogue)

    def update(
        self, session: Session, transcript: Transcript | None, catalogue: Catalogue | None
    ) -> None:
        session.transcript = transcript or session.transcript
        session.catalogue = catalogue or session.catalogue
        if not self._store.is_behind:
            self._store.add_session(session.id, session.transcript, session.catalogue)
        self.keep(session)

    def _rebuild(self, session_id: str, stored: StoredSession) -> Session:
        session = Session(session_id, self._rounds)
        if stored.messages:
            session.transcript = read_transcript(stored.messages, whole=stored.whole)
        if stored.tools:
            session.catalogue = read_catalogue(stored.tools)
        results: dict[str, list[Result]] = defaultdict(list)
        for result in stored.results:
            results[result.review_id].append(result)
        for review in stored.reviews:
            session.note(review)
            for result in results[review.id]:
                session.finish(result)
        return session
