"""From a proposal to its recorded review. Every door's verdict comes from here."""

import asyncio
import time
from contextlib import AbstractAsyncContextManager, nullcontext

import msgspec
from msgspec.structs import replace

from reviewer_proxy.core.background import Background
from reviewer_proxy.core.calls import Call, Draft, calls_in
from reviewer_proxy.core.errors import Unavailable
from reviewer_proxy.core.record import CLIENT_RUNS, Review
from reviewer_proxy.core.reviewer import ToolPolicy
from reviewer_proxy.core.verdict import APPROVAL, PEOPLE, PERSON, Verdict
from reviewer_proxy.engine.approvals import HumanApproval, with_digests
from reviewer_proxy.engine.hearing import Hearing
from reviewer_proxy.engine.judge import Judge
from reviewer_proxy.engine.links import Linker
from reviewer_proxy.engine.pipeline import PipelineHolder
from reviewer_proxy.engine.request import ReviewRequest
from reviewer_proxy.engine.sessions import Confirm, Sessions
from reviewer_proxy.prompting.feedback import unavailable
from reviewer_proxy.reviewers.tool_policy import ToolPolicies
from reviewer_proxy.store.records import Store
from reviewer_proxy.telemetry.events import Answered, Emit, Reviewed

_NO_TURN = nullcontext()
_MOST_IN_SHADOW = 2000
_SHADOW_IS_BEHIND = unavailable("shadow", "too many shadow reviews were under way")
_SESSION_LOST = unavailable(PERSON, "the session cannot be read from the store")
_AGENT_LEFT = unavailable(PERSON, "the agent stopped waiting for a person")


class Adviser(msgspec.Struct, kw_only=True):
    reviewers: PipelineHolder
    sessions: Sessions
    people: HumanApproval
    linker: Linker
    store: Store
    background: Background
    #: For work that can be dropped at shutdown.
    upkeep: Background
    emit: Emit
    auditor: Judge | None = None

    @property
    def tool_policies(self) -> ToolPolicies:
        return self.reviewers.current.tool_policies

    async def advise(self, proposal: ReviewRequest) -> Review:
        """For a call that the client runs itself."""
        async with self.turn(proposal) as confirm:
            review = await self.review(proposal)
            if review.released is not None:
                await self.secure(review, proposal)
                if confirm:
                    await confirm()
        self.note_answer(proposal, review)
        return review

    def turn(self, proposal: ReviewRequest) -> AbstractAsyncContextManager[Confirm | None]:
        """Writes under a rule that reads history go one at a time in their session."""
        if proposal.session is None:
            return _NO_TURN
        for call in calls_in(proposal.drafts):
            if self.reviewers.reads_history(call):
                tool_policy = self.tool_policy(proposal, call)
                if (tool_policy.kind, tool_policy.mode) == ("write", "enforce"):
                    return self.sessions.turn_to_write(proposal.session)
        return _NO_TURN

    def note_answer(self, proposal: ReviewRequest, review: Review) -> None:
        waited = time.perf_counter() - proposal.received
        self.emit(Answered(proposal.door, waited - review.held_seconds))

    async def review(self, proposal: ReviewRequest) -> Review:
        """In shadow mode this returns at once, and the verdict follows in the background."""
        hearing = Hearing.of(proposal, self.reviewers.current)
        review = hearing.opened()
        if review.mode == "enforce":
            review = await self._enforce(hearing, review)
        elif len(self.background) >= _MOST_IN_SHADOW:
            self._close(hearing, replace(review, verdict=_SHADOW_IS_BEHIND))
        elif not self.store.is_behind:
            self._record(hearing, review)
            self.linker.note_shadowed(review)
            self.background.start(self._shadow(hearing, review))
        if session := proposal.session:
            session.note(review, hearing.context.conversation.transcript)
            self.sessions.keep(session)
            if review.released is None or review.door in CLIENT_RUNS:
                await self.store.share()
        return review

    async def secure(self, review: Review, proposal: ReviewRequest) -> None:
        """Before a write is released, its record must be on disk. Raises Unavailable."""
        assert review.released is not None
        calls = review.drafts[review.released].calls
        if any(self.tool_policy(proposal, call).kind == "write" for call in calls):
            try:
                await self.store.sync()
            except Unavailable:
                if review.mode == "enforce":
                    raise

    def tool_policy(self, proposal: ReviewRequest, call: Call) -> ToolPolicy:
        return self.tool_policies.of(proposal.backend, proposal.toolset, call)

    async def _enforce(self, hearing: Hearing, opened: Review) -> Review:
        if session := hearing.proposal.session:
            session.refuse_if_stale()
        await self.store.make_room()
        if find_approval := self.people.finder(opened):
            hearing.context = replace(hearing.context, find_approval=find_approval)
        review = with_digests(await hearing.concluded(opened))
        if (choice := review.choice) is not None:
            if review.question:
                review = await self._hold(hearing, review, choice)
            elif review.verdict and review.verdict.reviewer in PEOPLE:
                verdict, duplicate_of = await self.people.use(review, review.drafts[choice])
                review = _answered(review, verdict, time.perf_counter())
                review = replace(review, duplicate_of=duplicate_of)
            elif review.created_at < self.store.allowed_until and not self.store.is_failing:
                # Even a call that passes by itself uses its approval up, or it could run again.
                await self.people.use(review, review.drafts[choice])
        return self._close(hearing, hearing.with_grants(review))

    async def _shadow(self, hearing: Hearing, opened: Review) -> None:
        review = await hearing.concluded(opened)
        if self.linker.may_link_elsewhere(review) and not self.linker.has_seen(review):
            await self.linker.catch_up()
        self._close(hearing, review)

    async def _hold(self, hearing: Hearing, review: Review, choice: int) -> Review:
        proposal, asked = hearing.proposal, time.perf_counter()
        self._record(hearing, replace(review, verdict=None, choice=None))
        try:
            waited = asked - proposal.received
            verdict, duplicate_of = await self.people.ask(review, choice, waited, proposal.timeout)
            if verdict.approves and verdict.reviewer == PERSON:
                verdict = await self._objection_by_now(hearing, review.drafts[choice]) or verdict
        except asyncio.CancelledError:
            self._close(hearing, _answered(review, _AGENT_LEFT, asked))
            raise
        return replace(_answered(review, verdict, asked), duplicate_of=duplicate_of)

    async def _objection_by_now(self, hearing: Hearing, draft: Draft) -> Verdict | None:
        """Other calls of the session may have run while this one was held."""
        if hearing.proposal.session is None:
            return None
        if (await self.sessions.get(hearing.proposal.session.id)).is_stale:
            return _SESSION_LOST
        same = replace(hearing.proposal, transcript=hearing.context.conversation.transcript)
        return await hearing.pipeline.chain.screen(
            draft, Hearing.of(same, hearing.pipeline).context
        )

    def _close(self, hearing: Hearing, review: Review) -> Review:
        assert review.verdict
        linked = self.linker.link(review, hearing.tool_policy.label)
        if review.mode == "enforce" or not self.store.is_behind:
            self._record(hearing, linked)
        self.emit(Reviewed(linked, review.verdict, hearing.tool_policy.label))
        self._audit(hearing, linked)
        if review.mode == "enforce" and self.linker.may_link_elsewhere(linked):
            self.upkeep.start(self._link_late(hearing, linked))
        return review

    async def _link_late(self, hearing: Hearing, review: Review) -> None:
        if linked := await self.linker.link_late(review, hearing.tool_policy.label):
            self._audit(hearing, linked)

    def _audit(self, hearing: Hearing, review: Review) -> None:
        is_confirmation = review.verdict and review.verdict.reviewer == APPROVAL
        if self.auditor and (review.retry_of or not (review.duplicate_of or is_confirmation)):
            self.auditor.consider(review, hearing.context)

    def _record(self, hearing: Hearing, review: Review) -> None:
        context = hearing.context
        self.store.add_review(review, context.conversation.transcript, context.toolset)


def _answered(review: Review, verdict: Verdict, asked: float) -> Review:
    """The person's verdict replaces the chain's on the draft that was held."""
    return replace(
        review,
        verdict=verdict,
        verdicts=tuple(verdict if n == review.choice else v for n, v in enumerate(review.verdicts)),
        choice=review.choice if verdict.approves else None,
        unchanged=review.unchanged and verdict.approves,
        held_seconds=time.perf_counter() - asked,
    )
