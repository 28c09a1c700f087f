"""From a proposal to its recorded review. Every door's verdict comes from here."""

import time

import msgspec

from reviewer_proxy.domain.calls import Call
from reviewer_proxy.domain.conversation import NO_TRANSCRIPT, Conversation
from reviewer_proxy.domain.errors import Unavailable
from reviewer_proxy.domain.record import Review
from reviewer_proxy.domain.reviewer import Context, Handling
from reviewer_proxy.domain.verdict import APPROVAL, Ruling
from reviewer_proxy.flows.audit import Auditor
from reviewer_proxy.flows.background import Background
from reviewer_proxy.flows.proposal import Proposal
from reviewer_proxy.flows.reviewing import Reviewers, Reviewing
from reviewer_proxy.flows.session import Turn
from reviewer_proxy.flows.sessions import Sessions
from reviewer_proxy.knowledge.feedback import out_of_rounds
from reviewer_proxy.review.handling import Handlings
from reviewer_proxy.review.strategies import Supplied
from reviewer_proxy.store.records import Store
from reviewer_proxy.telemetry.events import Answered, Emit, Reviewed


class Adviser(msgspec.Struct, frozen=True, kw_only=True):
    reviewers: Reviewers
    handlings: Handlings
    rounds: int
    sessions: Sessions
    store: Store
    auditor: Auditor | None
    background: Background
    emit: Emit

    async def advise(self, proposal: Proposal) -> Review:
        review = await self.review(proposal)
        self.emit(Answered(proposal.door, time.perf_counter() - proposal.received))
        return review

    async def review(self, proposal: Proposal) -> Review:
        """In shadow mode this returns at once, and the verdict follows in the background."""
        context, reviewing = self._context(proposal), self.reviewers.current
        calls = (call for draft in proposal.drafts for call in draft.calls)
        handlings = [context.handling(call) for call in calls] or [self.handlings.default]
        # A draft is judged whole, so one enforced call puts all of it under enforcement.
        leading = next((each for each in handlings if each.mode == "enforce"), handlings[0])
        session = proposal.session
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
            mark=context.conversation.transcript.mark if session else 0,
            whole=context.conversation.transcript.whole,
        )
        if review.mode == "enforce":
            await self.store.make_room()
            review = await self._conclude(review, proposal, context, leading, reviewing)
        elif not self.store.is_behind:
            self._record(review, context)
            self.background.start(self._conclude(review, proposal, context, leading, reviewing))
        if session:
            session.note(review)
            self.sessions.keep(session)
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
        return msgspec.structs.replace(
            context, approval=proposal.approval, needs_approval=proposal.needs_approval
        )

    async def _conclude(
        self,
        opened: Review,
        proposal: Proposal,
        context: Context,
        handling: Handling,
        reviewing: Reviewing,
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
        if session and round_ > self.rounds:
            verdict = out_of_rounds(verdict)
        choice = _choice(ruling, context)
        unjudged = (None,) * (len(drafts) - len(ruling.verdicts))
        review = msgspec.structs.replace(
            opened,
            drafts=drafts,
            retry_of=turn.id if turn else None,
            round=round_,
            verdict=verdict,
            verdicts=ruling.verdicts + unjudged,
            choice=choice,
            lessons=_lessons(ruling, context, reviewing),
            unchanged=_is_unchanged(turn, ruling, choice),
            seconds=time.perf_counter() - started,
        )
        self._record(review, context)
        self.emit(Reviewed(review, verdict, handling.label))
        if self.auditor and verdict.reviewer != APPROVAL:
            self.auditor.consider(review, context)
        return review

    def _record(self, review: Review, context: Context) -> None:
        self.store.add_review(review, context.conversation.transcript, context.catalogue)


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
