"""People in the loop, as a call meets them: it waits for one, or one has allowed it."""

import asyncio
import contextlib
import hashlib
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

import msgspec
import sqlalchemy as sa

from reviewer_proxy.config import serving
from reviewer_proxy.domain.calls import Draft
from reviewer_proxy.domain.errors import Unavailable
from reviewer_proxy.domain.people import Hold, HoldState
from reviewer_proxy.domain.record import Review
from reviewer_proxy.domain.verdict import OVERRIDE, PERSON, Verdict
from reviewer_proxy.flows.background import Background
from reviewer_proxy.knowledge.feedback import UNANSWERED, denied_by_a_person, unavailable
from reviewer_proxy.store import decisions
from reviewer_proxy.store.records import Store

Announce = Callable[[Review, Hold], Coroutine[Any, Any, None]]

_POLL_SECONDS = 0.2


class People:
    def __init__(self, store: Store, background: Background) -> None:
        self.settings = serving.People()
        self.announce: Announce | None = None
        self._store = store
        self._background = background
        self._held: dict[str, asyncio.Event] = {}
        #: Those of them whose holds are in the store.
        self._watched: set[str] = set()
        self._is_watching = self._is_stopping = False

    def appeal(self, review: Review) -> Callable[[Draft], Awaitable[Verdict | None]] | None:
        may_be_allowed = self._store.is_shared or review.created_at < self._store.allowed_until
        return partial(self._use_allowance, review) if may_be_allowed else None

    async def ask(self, review: Review, candidate: int, patience: float | None) -> Verdict:
        """Call once the review's record has been added. Raises Unavailable if that is erased."""
        settings = self.settings
        if self._is_stopping or len(self._held) >= settings.most_held:
            return unavailable(PERSON, "it needs a person, and no more calls can wait for one now")
        seconds = (
            settings.hold_seconds if patience is None else min(patience, settings.hold_seconds)
        )
        hold = Hold(review.id, candidate, review.question, time.time() + seconds)
        self._held[review.id] = asyncio.Event()
        try:
            ended = await self._wait(review, hold)
        except Unavailable as error:
            self._abandon(hold)
            return unavailable(PERSON, str(error))
        except asyncio.CancelledError:
            self._abandon(hold)
            raise
        finally:
            del self._held[review.id]
            self._watched.discard(review.id)
        if ended is None:
            raise Unavailable("its record was erased while it was held")
        return _verdict(ended)

    def wake(self, review_id: str) -> None:
        """Call when a hold has been answered, or its call cancelled."""
        if answered := self._held.get(review_id):
            answered.set()

    def stop_holding(self) -> None:
        self._is_stopping = True
        for answered in self._held.values():
            answered.set()

    async def _wait(self, review: Review, hold: Hold) -> Hold | None:
        await self._store.sync()
        await self._store.ask(decisions.add_hold, hold)
        self._watched.add(review.id)
        if self.announce:
            self._background.start(self.announce(review, hold))
        if not self._is_watching:
            self._is_watching = True
            self._background.start(self._watch())
        state: HoldState = "expired"
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(hold.until - time.time()):
                await self._held[review.id].wait()
            state = "abandoned"
        return await self._store.ask(_conclude, review.id, state)

    async def _watch(self) -> None:
        """Another process may answer a hold, and an erasure may take it."""
        while watched := [*self._watched]:
            with contextlib.suppress(Unavailable):
                holds = await self._store.ask(decisions.holds_of, watched)
                for review_id in watched:
                    if review_id not in holds or holds[review_id].state != "waiting":
                        self.wake(review_id)
            await asyncio.sleep(_POLL_SECONDS)
        self._is_watching = False

    def _abandon(self, hold: Hold) -> None:
        async def end() -> None:
            with contextlib.suppress(Unavailable):
                await self._store.ask(decisions.end_hold, hold.review_id, "abandoned")

        self._background.start(end())

    async def _use_allowance(self, review: Review, draft: Draft) -> Verdict | None:
        if self._store.is_failing or not (sealed := seal(review, draft)):
            return None
        with contextlib.suppress(Unavailable):
            if await self._store.ask(decisions.use_allowance, sealed, review.id):
                return Verdict("approve", OVERRIDE, 0.0)
        return None


def seal(review: Review, draft: Draft) -> str:
    """Equal only for the same calls from the same place. "" for a draft that nobody can allow."""
    if not draft.calls or any(call.fault for call in draft.calls):
        return ""
    calls = [
        # A retry may well carry a header more.
        (msgspec.structs.replace(call, variant="").fingerprint, sorted(call.unclear))
        for call in draft.calls
    ]
    whose = review.backend, review.session, review.user
    return hashlib.sha256(msgspec.json.encode((whose, calls))).hexdigest()


def _conclude(connection: sa.Connection, review_id: str, state: HoldState) -> Hold | None:
    """The store settles a race between the deadline and the person."""
    decisions.end_hold(connection, review_id, state)
    return decisions.holds_of(connection, [review_id]).get(review_id)


def _verdict(hold: Hold) -> Verdict:
    if hold.state == "approved":
        return Verdict("approve", PERSON, 0.0)
    if hold.state == "denied":
        return Verdict("deny", PERSON, feedback=denied_by_a_person(hold.note or hold.question))
    return Verdict("unavailable", PERSON, feedback=UNANSWERED)
