"""Records what came of a call that ran, whether the proxy sent it or its client did."""

import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec
from cachetools import LRUCache

from reviewer_proxy.api.base import CallResult
from reviewer_proxy.core.conversation import Step
from reviewer_proxy.core.errors import Conflict, NotFound
from reviewer_proxy.core.outcome import Outcome
from reviewer_proxy.core.record import Label, Result, Review
from reviewer_proxy.engine.sessions import Session, Sessions
from reviewer_proxy.receipts.check import ResultCheck, may_write
from reviewer_proxy.store.reading import records_named
from reviewer_proxy.store.records import Store
from reviewer_proxy.telemetry.events import Emit, Forwarded, Inspected

_MOST_AWAITED = 10_000


class Release(NamedTuple):
    """One call of a released draft."""

    review_id: str
    draft: int
    position: int
    check: ResultCheck


Send = Callable[[Release], Awaitable[Outcome]]


class _Awaited(NamedTuple):
    session: str | None
    user: str | None
    #: The positions of the calls that have no result yet.
    positions: set[int]

    @classmethod
    def of(cls, review: Review) -> "_Awaited":
        calls = () if review.released is None else review.drafts[review.released].calls
        return cls(review.session, review.user, set(range(len(calls))))


class Results:
    def __init__(self, store: Store, sessions: Sessions, emit: Emit) -> None:
        self._store = store
        self._sessions = sessions
        self._emit = emit
        #: Saves reading back the review that a client reports on.
        self._awaited: LRUCache[str, _Awaited] = LRUCache(_MOST_AWAITED)

    def forget(self) -> None:
        self._awaited.clear()

    def add_forwarded(
        self,
        review: Review,
        release: Release,
        session: Session | None,
        outcome: Outcome,
        seconds: float,
    ) -> None:
        check, policy = release.check, release.check.tool_policy
        outcome = outcome.given(policy.error_effect)
        if outcome.status or outcome.text is not None:
            check.inspect(outcome)  # If it came too late for the agent, the reviewer still sees it.
        forgotten: dict[str, Any] = {} if session else {"text": None, "location": ""}
        outcome = msgspec.structs.replace(outcome, receipt=check.receipt, **forgotten)
        result = Result(review.id, release.position, outcome, time.time(), seconds)
        if review.mode == "enforce" or not self._store.is_behind:
            self._store.add_result(result, review.session)
            if outcome.is_refusal and may_write(check.call, policy):
                self._store.add_label(Label(review.id, release.draft, "outcome", correct=False))
        self._emit(Forwarded(review.backend, result))

        before = session.latest if session else None
        recovered = bool(before and before.is_fixed_by(Step(check.call, outcome)))
        if check.receipt or recovered:
            self._emit(Inspected(policy.label, check.receipt, check.shown, recovered))
        self._tell(session, result)

    def expect(self, review: Review) -> None:
        """Call when a review is released to a client that reports its results."""
        if not self._store.is_shared:
            self._awaited[review.id] = _Awaited.of(review)

    async def add_reported(
        self,
        review_id: str,
        given: CallResult,
        session: Session | None,
        user: str | None,
        most: int,
    ) -> None:
        """A result of more than `most` characters is recorded without its text."""
        awaited = self._awaited.get(review_id) or await self._read_awaited(review_id)
        is_theirs = awaited and awaited.session == (session.id if session else None)
        if not (awaited and is_theirs and user in (None, awaited.user)):
            raise NotFound("No review with that id, session and user asked to report its results.")
        if given.position not in awaited.positions:
            raise Conflict("That call was not approved, or its result is recorded already.")
        awaited.positions.remove(given.position)
        outcome = Outcome.of_message(given.content or "", given.is_error)
        if session is None or given.content is None or len(given.content) > most:
            outcome = msgspec.structs.replace(outcome, text=None)
        result = Result(review_id, given.position, outcome, time.time(), 0.0)
        self._store.add_result(result, awaited.session)
        self._tell(session, result)
        await self._store.share()

    async def _read_awaited(self, review_id: str) -> _Awaited | None:
        for record in await self._store.transact(records_named, [review_id]):
            if record.review.reports_results:
                awaited = _Awaited.of(record.review)
                awaited.positions.difference_update(each.position for each in record.results)
                return awaited
        return None

    def _tell(self, session: Session | None, result: Result) -> None:
        if session:
            session.finish(result)
            self._sessions.keep(session)
