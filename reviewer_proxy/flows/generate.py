"""Reviews what the agent's model proposed, asks it again if need be, and says what to release."""

import contextlib
import time
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from reviewer_proxy.config.model import ModelUpstream
from reviewer_proxy.domain.record import Review
from reviewer_proxy.domain.verdict import PERSON
from reviewer_proxy.flows.advise import Adviser
from reviewer_proxy.flows.briefing import Briefings
from reviewer_proxy.flows.hindsight import Hindsight
from reviewer_proxy.flows.proposal import Proposal
from reviewer_proxy.flows.redrafts import AgentModel, Redrafts
from reviewer_proxy.flows.session import Session
from reviewer_proxy.knowledge.feedback import explain_withholding
from reviewer_proxy.telemetry.events import Answered
from reviewer_proxy.wire.models.exchange import (
    BrokenReply,
    Ending,
    Exchange,
    Json,
    Reply,
    add_usage,
    reading,
)


class Withheld(Exception):
    """No draft is released, and the client cannot be given text in its place."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class Generation(NamedTuple):
    """One client request at a model door."""

    upstream: str
    exchange: Exchange
    model: AgentModel
    session: Session | None
    #: Made ahead, since a stream's headers leave before its review. Further choices add a suffix.
    review_id: str
    settings: ModelUpstream
    user: str | None
    #: By their result's index, those that were added to the request.
    receipts: Mapping[int, str] = {}


class Settled(NamedTuple):
    endings: list[Ending]
    usage: Json
    #: Whether the first reply is all there was, and may go out as it came.
    untouched: bool


class Generator(msgspec.Struct, frozen=True):
    adviser: Adviser
    hindsight: Hindsight
    briefings: Briefings

    def prepare(self, generation: Generation, *, enforced: bool) -> Generation:
        """Call before the request goes to the provider. One that we cannot follow goes as it is."""
        upstream, exchange, session = generation.upstream, generation.exchange, generation.session
        rewrite = generation.settings.rewrite_history
        with contextlib.suppress(BrokenReply), reading:
            if generation.settings.lessons and enforced:
                self.briefings.add_to(
                    exchange, generation.user or (session.user if session else None)
                )
            if receipts := self.hindsight.annotate(upstream, exchange, session, rewrite=rewrite):
                return generation._replace(receipts=receipts)
        return generation

    async def settle(self, generation: Generation, first: Reply) -> Settled:
        """Raises Withheld, ModelFailed or Unavailable where the client must get an error."""
        received, settings = time.perf_counter(), self.adviser.reviewers.current.settings
        endings, usage, untouched = [], first.usage, first.raw is not None
        for attempt in first.attempts:
            if not attempt.draft.calls:
                endings.append(Ending(attempt))
                continue
            source = Redrafts(
                generation.exchange,
                generation.model,
                attempt,
                settings.rounds,
                settings.candidates,
                describe=generation.settings.rejected_drafts == "described",
            )
            ending, held_seconds = await self._settle_one(generation, source, received)
            endings.append(ending)
            received += held_seconds  # A person's time is not the proxy's.
            usage = add_usage(usage, source.usage)
            untouched = untouched and len(source.attempts) == 1 and not endings[-1].explanation
        if any(attempt.draft.calls for attempt in first.attempts):
            self.adviser.emit(Answered("model", time.perf_counter() - received))
        return Settled(endings, usage, untouched)

    async def _settle_one(
        self, generation: Generation, source: Redrafts, received: float
    ) -> tuple[Ending, float]:
        proposal = self._propose(generation, source, received)
        review = await self.adviser.review(proposal)
        if source.failure:
            raise source.failure
        if review.released is None:
            return _unreleased(generation.exchange, source, review), review.held_seconds
        await self.adviser.secure(review, proposal)
        attempt = source.attempts[review.released]
        handlings = [self.adviser.handling(proposal, call) for call in attempt.draft.calls]
        self.hindsight.expect(review, generation.exchange, attempt, handlings)
        return Ending(attempt, retried=bool(source.rejected)), review.held_seconds

    def _propose(self, generation: Generation, source: Redrafts, received: float) -> Proposal:
        exchange, first, session = generation.exchange, source.attempts[0], generation.session
        with reading:
            transcript, catalogue = exchange.transcript(first), exchange.catalogue(first)
        if generation.receipts:
            transcript = msgspec.structs.replace(transcript, receipts=generation.receipts)
        if session:
            self.adviser.sessions.update(session, transcript, catalogue)
        return Proposal(
            id=generation.review_id + (f"-{first.lane}" if first.lane else ""),
            door="model",
            backend=generation.upstream,
            drafts=(first.draft,),
            source=source,
            strategy=None if exchange.can_sample else "progressive",
            catalogue=catalogue,
            session=session,
            user=generation.user,
            transcript=transcript,
            is_alternative=first.lane > 0,
            received=received,
        )


def _unreleased(exchange: Exchange, source: Redrafts, review: Review) -> Ending:
    assert review.verdict
    # A client would retry a 503, and so ask the person again and again.
    if review.verdict.decision == "unavailable" and review.verdict.reviewer != PERSON:
        raise Withheld(503, "reviewer_unavailable", review.verdict.feedback)
    # Samples were never streamed, so an explanation follows on from the first draft.
    last = len(source.rejected)
    attempt = source.attempts[last]
    reason = review.verdict if review.question else review.verdicts[last] or review.verdict
    explanation = explain_withholding(attempt.draft, reason)
    if exchange.forces_call or not exchange.can_follow(attempt):
        raise Withheld(422, "tool_call_rejected", explanation)
    return Ending(attempt, explanation)
