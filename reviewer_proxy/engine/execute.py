"""Reviews a proposal, and runs the released draft's calls once its record is safe."""

import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec

from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.conversation import Step
from reviewer_proxy.core.outcome import NOT_SENT, UNKNOWN, Outcome
from reviewer_proxy.core.record import Label, Result, Review
from reviewer_proxy.engine.engine import Adviser
from reviewer_proxy.engine.joining import with_approval
from reviewer_proxy.engine.request import ReviewRequest
from reviewer_proxy.engine.sessions import Confirm
from reviewer_proxy.engine.watch import ResultCheck, may_write
from reviewer_proxy.receipts.monitor import Monitor
from reviewer_proxy.telemetry.events import Forwarded, Inspected


class Release(NamedTuple):
    """One call of a released draft."""

    review_id: str
    draft: int
    position: int
    watch: ResultCheck


Send = Callable[[Release], Awaitable[Outcome]]


class Executor(msgspec.Struct, frozen=True):
    adviser: Adviser

    @property
    def monitor(self) -> Monitor:
        return self.adviser.reviewers.current.monitor

    async def execute(self, proposal: ReviewRequest, send: Send) -> Review:
        """Raises Unavailable, with nothing run, where the record cannot be written."""
        async with self.adviser.turn(proposal) as confirm:
            return await self._execute(proposal, send, confirm)

    async def _execute(
        self, proposal: ReviewRequest, send: Send, confirm: Confirm | None
    ) -> Review:
        if proposal.session:
            proposal = await with_approval(proposal, proposal.session, self.adviser.store)
        review = await self.adviser.review(proposal)
        if review.released is None:
            self.adviser.note_answer(proposal, review)
            return review

        releases = [
            Release(review.id, review.released, position, self._watch(proposal, call))
            for position, call in enumerate(review.drafts[review.released].calls)
        ]
        begun = 0
        try:
            await self.adviser.secure(review, proposal)
            if confirm:
                await confirm()
            self.adviser.note_answer(proposal, review)
            for release in releases:
                begun, started, outcome = begun + 1, time.perf_counter(), UNKNOWN
                try:
                    outcome = await send(release)
                finally:
                    self._finish(review, release, outcome, time.perf_counter() - started)
        finally:
            for release in releases[begun:]:
                self._finish(review, release, NOT_SENT, 0.0)
        if proposal.session:
            await self.adviser.store.share()
        return review

    def _watch(self, proposal: ReviewRequest, call: Call) -> ResultCheck:
        return ResultCheck(self.monitor, proposal, call, self.adviser.tool_policy(proposal, call))

    def _finish(self, review: Review, release: Release, outcome: Outcome, seconds: float) -> None:
        watch, store = release.watch, self.adviser.store
        session, outcome = watch.proposal.session, outcome.given(watch.tool_policy.error_effect)
        if outcome.status or outcome.text is not None:
            watch.inspect(outcome)  # If it came too late for the agent, the reviewer still sees it.
        forgotten: dict[str, Any] = {} if session else {"text": None, "location": ""}
        outcome = msgspec.structs.replace(outcome, receipt=watch.receipt, **forgotten)
        result = Result(review.id, release.position, outcome, time.time(), seconds)
        if review.mode == "enforce" or not store.is_behind:
            store.add_result(result, review.session)
            if outcome.is_refusal and may_write(watch.call, watch.tool_policy):
                store.add_label(Label(review.id, release.draft, "outcome", correct=False))
        self.adviser.emit(Forwarded(review.backend, result))

        before = session.latest if session else None
        recovered = bool(before and before.is_fixed_by(Step(watch.call, outcome)))
        if watch.receipt or recovered:
            self.adviser.emit(
                Inspected(watch.tool_policy.label, watch.receipt, watch.shown, recovered)
            )
        if session:
            session.finish(result)
            self.adviser.sessions.keep(session)
