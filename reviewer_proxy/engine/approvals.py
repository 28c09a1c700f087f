"""People in the loop, as a call meets them: it waits for one, or one has approved it already."""

import asyncio
import contextlib
import hashlib
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from reviewer_proxy.clients.webhook import Webhook
from reviewer_proxy.config.settings import PeopleConfig
from reviewer_proxy.core.approvals import ApprovalRequest
from reviewer_proxy.core.background import Background
from reviewer_proxy.core.calls import Draft
from reviewer_proxy.core.errors import Unavailable
from reviewer_proxy.core.record import Label, Review, new_id
from reviewer_proxy.core.verdict import OVERRIDE, PEOPLE, PERSON, Verdict
from reviewer_proxy.prompting.feedback import UNANSWERED, denied_by_a_person, unavailable
from reviewer_proxy.store import approvals, decisions
from reviewer_proxy.store.records import Store

_POLL_SECONDS = 0.2
_NO_ROOM = unavailable(PERSON, "it needs a person, and no more calls can wait for one now")
_ALREADY_USED = Verdict(
    "deny",
    PERSON,
    feedback="This call was sent more than once. A person approved it, and another copy has used "
    "that approval, so this one did not run. Do not send it again; check what came of the other.",
)


class Answer(NamedTuple):
    verdict: Verdict
    #: The review that got the person's answer, where that was another copy of this call.
    duplicate_of: str | None = None


class _Waiter(NamedTuple):
    request_id: str
    woken: asyncio.Event


class HumanApproval:
    def __init__(self, store: Store, background: Background) -> None:
        self.settings = PeopleConfig()
        self.webhook: Webhook | None = None
        self._store = store
        self._background = background
        #: By review, the oldest first. A request outlives those who wait on it.
        self._waiters: dict[str, _Waiter] = {}
        self._is_watching = self._is_stopping = False

    def finder(self, review: Review) -> Callable[[Draft], Awaitable[Verdict | None]] | None:
        may_be_approved = self._store.is_shared or review.created_at < self._store.allowed_until
        return partial(self._find, review) if may_be_approved else None

    async def use(self, review: Review, draft: Draft) -> Answer:
        """Uses up the approval that a call has, unless another copy of the call is quicker."""
        try:
            used = await self._store.ask(_use, _digest(review, draft), review.id)
        except Unavailable as error:
            return Answer(unavailable(PERSON, str(error)))
        return _answer(used, review) if used else Answer(_ALREADY_USED)

    async def ask(
        self, review: Review, candidate: int, waited: float, timeout: float | None
    ) -> Answer:
        """Call once the review's record has been added. Raises Unavailable if that is erased.

        Its agent has `waited` some seconds already, and will wait for `timeout` in all.
        """
        now, settings = time.time(), self.settings
        new = ApprovalRequest(
            id=new_id(),
            digest=review.seals[candidate] or review.id,
            review_id=review.id,
            candidate=candidate,
            question=review.question,
            until=now + settings.hold_seconds,
        )
        seconds = min(settings.hold_seconds, timeout - waited if timeout else float("inf"))
        try:
            # A request that is stored must be announced, even if its agent hangs up just then.
            request = await asyncio.shield(self._join(review, new, now - waited))
            if request is None:
                return Answer(_NO_ROOM)
            if request.state == "waiting" and not self._is_stopping:
                await self._wait(review.id, request.id, seconds)
            request = await self._store.ask(_collect, request.id, review.id, candidate)
        except Unavailable as error:
            return Answer(unavailable(PERSON, str(error)))
        if request is None:
            raise Unavailable("its record was erased while it was held")
        return _answer(request, review)

    async def withdraw_label(self, review: Review, candidate: int) -> None:
        """For a call that a person approved without knowing what ran while it waited."""
        with contextlib.suppress(Unavailable):
            await self._store.ask(decisions.withdraw_approval_label, review.id, candidate)

    def answered(self, request_id: str) -> None:
        """The newest copy of a call is the likeliest to have an agent that still listens."""
        waiters = (e for e in reversed(self._waiters.values()) if e.request_id == request_id)
        if newest := next(waiters, None):
            newest.woken.set()

    def wake(self, review_id: str) -> None:
        """Call when its agent has cancelled a call."""
        if waiter := self._waiters.get(review_id):
            waiter.woken.set()

    def stop_holding(self) -> None:
        self._is_stopping = True
        for waiter in self._waiters.values():
            waiter.woken.set()

    async def _find(self, review: Review, draft: Draft) -> Verdict | None:
        with contextlib.suppress(Unavailable):
            if not self._store.is_failing and (digest := _digest(review, draft)):
                found = await self._store.ask(approvals.approved, digest)
                return _approval(found) if found else None
        return None

    async def _join(
        self, review: Review, new: ApprovalRequest, arrived: float
    ) -> ApprovalRequest | None:
        await self._store.sync()
        limits = self.settings.allow_seconds, self.settings.most_held
        request = await self._store.ask(approvals.find_or_add, new, arrived, *limits)
        if request and request.id == new.id and self.webhook:
            self._background.start(self.webhook.announce(review, request))
        return request

    async def _wait(self, review_id: str, request_id: str, seconds: float) -> None:
        self._waiters[review_id] = waiter = _Waiter(request_id, asyncio.Event())
        if not self._is_watching:
            self._is_watching = True
            self._background.start(self._watch())
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await waiter.woken.wait()
        finally:
            del self._waiters[review_id]

    async def _watch(self) -> None:
        """Another process may answer a request, and an erasure may take it."""
        while watched := {waiter.request_id for waiter in self._waiters.values()}:
            with contextlib.suppress(Unavailable):
                found = await self._store.ask(approvals.with_ids, watched)
                for request_id in watched:
                    if request_id not in found or found[request_id].state != "waiting":
                        self.answered(request_id)
            await asyncio.sleep(_POLL_SECONDS)
        self._is_watching = False


def with_digests(review: Review) -> Review:
    """With the digest of each draft that a person has had a say on, or may yet have."""
    wanted = [
        bool(verdict and (n != review.choice or review.question or verdict.reviewer in PEOPLE))
        for n, verdict in enumerate(review.verdicts)
    ]
    if not any(wanted):
        return review
    digests = (_digest(review, d) if w else "" for d, w in zip(review.drafts, wanted, strict=True))
    return msgspec.structs.replace(review, seals=tuple(digests))


def _digest(review: Review, draft: Draft) -> str:
    """Equal only for the same calls from the same place. "" for a draft that nobody can allow."""
    if not draft.calls or any(call.fault for call in draft.calls):
        return ""
    calls = [
        # A retry may well carry a header more.
        (msgspec.structs.replace(call, variant="").fingerprint, sorted(call.unclear))
        for call in draft.calls
    ]
    whose = review.backend, review.lasting_session, review.user
    return hashlib.sha256(msgspec.json.encode((whose, calls))).hexdigest()


def _use(connection: sa.Connection, digest: str, review_id: str) -> ApprovalRequest | None:
    found = approvals.approved(connection, digest)
    return approvals.collect(connection, found.id, review_id) if found else None


def _approval(request: ApprovalRequest) -> Verdict:
    return Verdict("approve", OVERRIDE if request.overrides else PERSON, 0.0)


def _collect(
    connection: sa.Connection, request_id: str, review_id: str, candidate: int
) -> ApprovalRequest | None:
    """The review that gets the answer is the one that the metrics count, so it gets the label."""
    found = approvals.collect(connection, request_id, review_id)
    if found and found.question and found.review_id != review_id == found.used_by:
        said = found.state == "approved", 1, found.note, found.author
        decisions.put_label(connection, Label(review_id, candidate, "human", *said))
    return found


def _answer(request: ApprovalRequest, review: Review) -> Answer:
    other = None if request.used_by == review.id else request.used_by
    if request.state == "denied":
        reason = denied_by_a_person(request.note or request.question)
        return Answer(Verdict("deny", PERSON, feedback=reason), other)
    if other:
        return Answer(_ALREADY_USED, other)
    if request.used_by:
        return Answer(_approval(request))
    return Answer(Verdict("unavailable", PERSON, feedback=UNANSWERED))
