"""From a proposal to its recorded review. Every door's verdict comes from here."""

import asyncio
import time
from contextlib import AbstractAsyncContextManager, nullcontext

import msgspec
from msgspec.structs import replace

from reviewer_proxy.domain.calls import Call
from reviewer_proxy.domain.conversation import NO_TRANSCRIPT, Conversation
from reviewer_proxy.domain.errors import Unavailable
from reviewer_proxy.domain.record import CLIENT_RUNS, Review
from reviewer_proxy.domain.reviewer import Context, Handling
from reviewer_proxy.domain.verdict import APPROVAL, PERSON, Ruling, Verdict
from reviewer_proxy.flows.audit import Auditor
from reviewer_proxy.flows.background import Background
from reviewer_proxy.flows.people import People, seal
from reviewer_proxy.flows.proposal import Proposal
from reviewer_proxy.flows.reviewing import Reviewers, Reviewing
from reviewer_proxy.flows.session import Turn
from reviewer_proxy.flows.sessions import Confirm, Sessions
from reviewer_proxy.knowledge.feedback import out_of_rounds, unavailable
from reviewer_proxy.review.handling import Handlings
from reviewer_proxy.review.strategies import Supplied
from reviewer_proxy.store.records import Store
from reviewer_proxy.telemetry.events import Answered, Emit, Reviewed

_NO_TURN = nullcontext()
_MOST_IN_SHADOW = 2000
_SHADOW_IS_BEHIND = unavailable("shadow", "too many shadow reviews were under way")
_SESSION_LOST = unavailable(PERSON, "the session cannot be read from the store")
_AGENT_LEFT = unavailable(PERSON, "the agent stopped waiting for a person")


class Adviser(msgspec.Struct, kw_only=True):
    reviewers: Reviewers
    sessions: Sessions
    people: People
    store: Store
    background: Background
    emit: Emit
    auditor: Auditor | None = None

    @property
    def handlings(self) -> Handlings:
        return self.reviewers.current.handlings

    async def advise(self, proposal: Proposal) -> Review:
        """For a call that the client runs itself."""
        async with self.turn(proposal) as confirm:
            review = await self.review(proposal)
            if confirm and review.released is not None:
                await self.secure(review, proposal)
                await confirm()
        self.note_answer(proposal, review)
        return review

    def turn(self, proposal: Proposal) -> AbstractAsyncContextManager[Confirm | None]:
        """Writes under a rule that reads history go one at a time in their session."""
        for call in (call for draft in proposal.drafts for call in draft.calls):
            if proposal.session and self.reviewers.reads_history(call):
                handling = self.handling(proposal, call)
                if (handling.kind, handling.mode) == ("write", "enforce"):
                    return self.sessions.turn_to_write(proposal.session)
        return _NO_TURN

    def note_answer(self, proposal: Proposal, review: Review) -> None:
        waited = time.perf_counter() - proposal.received
        self.emit(Answered(proposal.door, waited - review.held_seconds))

    async def review(self, proposal: Proposal) -> Review:
        """In shadow mode this returns at once, and the verdict follows in the background."""
        context, reviewing = self._context(proposal), self.reviewers.current
        calls = (call for draft in proposal.drafts for call in draft.calls)
        handlings = [context.handling(call) for call in calls] or [self.handlings.default]
        # A draft is judged whole, so one enforced call puts all of it under enforcement.
        leading = next((each for each in handlings if each.mode == "enforce"), handlings[0])
        session, transcript = proposal.session, context.conversation.transcript
        review = Review(
            id=proposal.id,
            created_at=time.time(),
            door=proposal.door,
            backend=proposal.backend,
            session=session.id if session else None,
            mode=leading.mode,
            strategy=proposal.strategy or leading.strategy,
            user=context.user,
            bundle=reviewing.bundle.version,
            drafts=proposal.drafts,
            mark=transcript.mark if session else 0,
            whole=transcript.whole,
            heard=len(transcript.messages),
            receipts=transcript.receipts,
            spends=proposal.spends,
        )
        if review.mode == "enforce":
            review = await self._enforce(review, proposal, context, leading, reviewing)
        elif len(self.background) >= _MOST_IN_SHADOW:
            self._close(replace(review, verdict=_SHADOW_IS_BEHIND), context, leading)
        elif not self.store.is_behind:
            self._record(review, context)
            self.background.start(self._shadow(review, proposal, context, leading, reviewing))
        if session:
            session.note(review, transcript)
            self.sessions.keep(session)
            if review.released is None or review.door in CLIENT_RUNS:
                await self.store.share()
        return review

    async def secure(self, review: Review, proposal: Proposal) -> None:
        """Before a write is released, its record must be on disk. Raises Unavailable."""
        assert review.released is not None
        calls = review.drafts[review.released].calls
        if any(self.handling(proposal, call).kind == "write" for call in calls):
            try:
                await self.store.sync()
            except Unavailable:
                if review.mode == "enforce":
                    raise

    def handling(self, proposal: Proposal, call: Call) -> Handling:
        return self.handlings.of(proposal.backend, proposal.catalogue, call)

    def _context(self, proposal: Proposal) -> Context:
        if proposal.session:
            conversation = proposal.session.conversation(proposal.transcript, proposal.door)
        else:
            conversation = Conversation(proposal.transcript or NO_TRANSCRIPT)
        user = proposal.user or (proposal.session.user if proposal.session else None)
        context = self.handlings.context(conversation, proposal.catalogue, proposal.backend, user)
        return replace(context, approval=proposal.approval, needs_approval=proposal.needs_approval)

    async def _enforce(
        self,
        opened: Review,
        proposal: Proposal,
        context: Context,
        handling: Handling,
        reviewing: Reviewing,
    ) -> Review:
        if proposal.session:
            proposal.session.refuse_if_stale()
        await self.store.make_room()
        if appeal := self.people.appeal(opened):
            context = replace(context, appeal=appeal)
        review = await self._conclude(opened, proposal, context, reviewing)
        if review.choice is not None:
            review = await self._with_consent(
                review, review.choice, proposal, context, handling, reviewing
            )
        return self._close(_with_passes(review, proposal), context, handling)

    async def _shadow(
        self,
        opened: Review,
        proposal: Proposal,
        context: Context,
        handling: Handling,
        reviewing: Reviewing,
    ) -> None:
        self._close(await self._conclude(opened, proposal, context, reviewing), context, handling)

    async def _with_consent(
        self,
        review: Review,
        choice: int,
        proposal: Proposal,
        context: Context,
        handling: Handling,
        reviewing: Reviewing,
    ) -> Review:
        """For a draft that the chain would release."""
        draft, asked = review.drafts[choice], time.perf_counter()
        # Even a call that passes by itself uses its allowance up, or it could run once more.
        may_be_allowed = review.question or review.created_at < self.store.allowed_until
        allowed = await context.appeal(draft) if context.appeal and may_be_allowed else None
        if not review.question:
            return review
        if allowed:
            return _answered(review, allowed, asked)

        self._record(replace(review, verdict=None, choice=None), context)
        patience = proposal.patience and proposal.patience - (asked - proposal.received)
        try:
            verdict = await self.people.ask(review, choice, patience)
            if verdict.approves and proposal.session:  # Other calls may have run meanwhile.
                await self.sessions.get(proposal.session.id)
                now = self._context(replace(proposal, transcript=context.conversation.transcript))
                objection = _SESSION_LOST if proposal.session.is_stale else None
                verdict = objection or await reviewing.chain.screen(draft, now) or verdict
        except asyncio.CancelledError:
            withheld = _with_passes(_answered(review, _AGENT_LEFT, asked), proposal)
            self._close(withheld, context, handling)
            raise
        return _answered(review, verdict, asked)

    async def _conclude(
        self, opened: Review, proposal: Proposal, context: Context, reviewing: Reviewing
    ) -> Review:
        started = time.perf_counter()
        source = proposal.source if opened.mode == "enforce" else None
        supplied = Supplied(opened.drafts, reviewing.strategies.most_candidates)
        ruling = await reviewing.strategies.run(opened.strategy, source or supplied, context)
        drafts = ruling.drafts if source else opened.drafts

        # With a source, the whole turn is this one review. Without, the agent itself retries,
        # which can be seen only where it hears the feedback and has a session.
        session = proposal.session if opened.mode == "enforce" and not source else None
        turn = session.open_turn(opened) if session else None
        round_ = turn.rounds + 1 if turn else 1
        if source and opened.strategy == "progressive":
            round_ = len(drafts)
        verdict = ruling.verdict
        if last_round := bool(session and round_ > reviewing.settings.rounds):
            verdict = out_of_rounds(verdict)
        choice = _choice(ruling, context)
        unjudged = (None,) * (len(drafts) - len(ruling.verdicts))
        return replace(
            opened,
            drafts=drafts,
            retry_of=turn.id if turn else None,
            round=round_,
            last_round=last_round,
            verdict=verdict,
            verdicts=ruling.verdicts + unjudged,
            choice=choice,
            question=""
            if choice is None
            else reviewing.chain.question(drafts[choice], verdict, context),
            lessons=_lessons(ruling, context, reviewing),
            unchanged=_is_unchanged(turn, ruling, choice),
            seconds=time.perf_counter() - started,
        )

    def _close(self, review: Review, context: Context, handling: Handling) -> Review:
        assert review.verdict
        if review.mode == "enforce" or not self.store.is_behind:
            self._record(review, context)
        self.emit(Reviewed(review, review.verdict, handling.label))
        if self.auditor and review.verdict.reviewer != APPROVAL:
            self.auditor.consider(review, context)
        return review

    def _record(self, review: Review, context: Context) -> None:
        self.store.add_review(review, context.conversation.transcript, context.catalogue)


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


def _with_passes(review: Review, proposal: Proposal) -> Review:
    """Adds what a later call needs, to be let through on the strength of this review."""
    withheld = [n != review.choice and bool(v) for n, v in enumerate(review.verdicts)]
    if any(withheld):
        drafts = zip(review.drafts, withheld, strict=True)
        review = replace(review, seals=tuple(seal(review, d) if held else "" for d, held in drafts))
    is_approved = review.verdict and review.verdict.approves
    if review.door == "model" and proposal.session and is_approved and review.choice is not None:
        draft, approvals = review.drafts[review.choice], proposal.session.approvals
        return replace(
            review, grants=approvals.grants_for(draft, alternative=proposal.is_alternative)
        )
    return review


def _choice(ruling: Ruling, context: Context) -> int | None:
    """In an outage: the first draft that passed the checks and whose tools all opted in."""
    if ruling.verdict.decision != "unavailable":
        return ruling.choice
    for index, (draft, verdict) in enumerate(zip(ruling.drafts, ruling.verdicts, strict=True)):
        opted_in = {context.handling(call).on_outage for call in draft.calls} == {"forward"}
        if opted_in and verdict and verdict.decision == "unavailable":
            return index
    return None


def _lessons(ruling: Ruling, context: Context, reviewing: Reviewing) -> tuple[str, ...]:
    verdicts = zip(ruling.drafts, ruling.verdicts, strict=True)
    judged = [draft for draft, verdict in verdicts if verdict and verdict.reviewer == "model"]
    return (
        tuple(each.id for each in reviewing.prompts.lessons_for(judged, context)) if judged else ()
    )


def _is_unchanged(turn: Turn | None, ruling: Ruling, choice: int | None) -> bool:
    if turn is None or choice is None:
        return False
    return ruling.drafts[choice].fingerprint == turn.first.fingerprint
