"""Reviews what the agent's model proposed, asks it again if need be, and says what to release."""

import contextlib
import time
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from cachetools import LRUCache

from reviewer_proxy.config.settings import ModelProxyConfig
from reviewer_proxy.core.record import Review
from reviewer_proxy.core.verdict import PERSON
from reviewer_proxy.engine.engine import Engine
from reviewer_proxy.engine.history_receipts import HistoryReceipts
from reviewer_proxy.engine.pipeline import Pipeline
from reviewer_proxy.engine.redrafts import AgentModel, Redrafts
from reviewer_proxy.engine.review import ReviewRequest
from reviewer_proxy.engine.sessions import Session
from reviewer_proxy.prompting.feedback import explain_block
from reviewer_proxy.prompting.memories import Lesson
from reviewer_proxy.protocols.llm.exchange import (
    NO_ATTEMPT,
    BrokenReply,
    Ending,
    Exchange,
    Json,
    Reply,
    add_usage,
    reading,
)

_CONVERSATIONS = 50_000


class Briefings:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        #: Kept, so that a promotion spoils no conversation's prompt cache or signatures.
        self._given: LRUCache[int, str] = LRUCache(_CONVERSATIONS)
        engine.forgetters.append(self._given.clear)

    def add_to(self, exchange: Exchange, user: str | None) -> None:
        key = hash((user, exchange.history.opening, exchange.raw("tools")))
        is_new = all(message.role != "assistant" for message in exchange.history.messages)
        if is_new or key not in self._given:
            self._given[key], _ = briefing(self._engine.pipeline, exchange, user)
        if text := self._given[key]:
            exchange.brief(text)


def briefing(pipeline: Pipeline, exchange: Exchange, user: str | None) -> tuple[str, list[Lesson]]:
    tools = exchange.toolset(NO_ATTEMPT).tools
    lessons = pipeline.prompts.library.for_agent(exchange.history.opening, tools, user)
    return pipeline.prompts.briefing(lessons), lessons


class Blocked(Exception):
    """No draft is released, and the client cannot be given text in its place."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class ModelRequest(NamedTuple):
    """One client request at a model proxy."""

    upstream: str
    exchange: Exchange
    model: AgentModel
    session: Session | None
    #: Made ahead, since a stream's headers leave before its review. Further choices add a suffix.
    review_id: str
    settings: ModelProxyConfig
    user: str | None
    #: By their result's index, those that were added to the request.
    receipts: Mapping[int, str] = {}


class Settled(NamedTuple):
    endings: list[Ending]
    usage: Json
    #: Whether the first reply is all there was, and may go out as it came.
    untouched: bool


class Generator(msgspec.Struct, frozen=True):
    engine: Engine
    history_receipts: HistoryReceipts
    briefings: Briefings

    def prepare(self, asked: ModelRequest, *, enforced: bool) -> ModelRequest:
        """Call before the request goes to the provider. One that we cannot follow goes as it is."""
        upstream, exchange, session = asked.upstream, asked.exchange, asked.session
        rewrite = asked.settings.rewrite_history
        with contextlib.suppress(BrokenReply), reading:
            if asked.settings.lessons and enforced:
                self.briefings.add_to(exchange, asked.user or (session.user if session else None))
            receipts = self.history_receipts.annotate(upstream, exchange, session, rewrite=rewrite)
            if receipts:
                return asked._replace(receipts=receipts)
        return asked

    async def settle(self, asked: ModelRequest, first: Reply) -> Settled:
        """Raises Blocked, ModelFailed or Unavailable where the client must get an error."""
        settings = self.engine.pipeline.settings
        endings, usage, untouched = [], first.usage, first.raw is not None
        for attempt in first.attempts:
            if not attempt.draft.calls:
                endings.append(Ending(attempt))
                continue
            source = Redrafts(
                asked.exchange,
                asked.model,
                attempt,
                settings.rounds,
                settings.candidates,
                describe=asked.settings.rejected_drafts == "described",
            )
            endings.append(await self._settle_one(asked, source))
            usage = add_usage(usage, source.usage)
            untouched = untouched and len(source.attempts) == 1 and not endings[-1].explanation
        return Settled(endings, usage, untouched)

    async def _settle_one(self, asked: ModelRequest, source: Redrafts) -> Ending:
        request = self._request(asked, source)
        review = await self.engine.submit(request)
        if source.failure:
            raise source.failure
        if review.released is None:
            return _unreleased(asked.exchange, source, review)
        attempt, where = source.attempts[review.released], (request.backend, request.toolset)
        policies = [self.engine.tool_policy(*where, call) for call in attempt.draft.calls]
        self.history_receipts.expect(review, asked.exchange, attempt, policies)
        return Ending(attempt, retried=bool(source.rejected))

    def _request(self, asked: ModelRequest, source: Redrafts) -> ReviewRequest:
        received = time.perf_counter()
        exchange, first, session = asked.exchange, source.attempts[0], asked.session
        with reading:
            transcript, toolset = exchange.transcript(first), exchange.toolset(first)
        if asked.receipts:
            transcript = msgspec.structs.replace(transcript, receipts=asked.receipts)
        if session:
            self.engine.sessions.update(session, transcript, toolset)
        return ReviewRequest(
            id=asked.review_id + (f"-{first.index}" if first.index else ""),
            door="model",
            backend=asked.upstream,
            drafts=(first.draft,),
            source=source,
            strategy=None if exchange.can_sample else "progressive",
            toolset=toolset,
            session=session,
            user=asked.user,
            transcript=transcript,
            is_alternative=first.index > 0,
            received=received,
        )


def _unreleased(exchange: Exchange, source: Redrafts, review: Review) -> Ending:
    assert review.verdict
    # A client would retry a 503, and so ask the person again and again.
    if review.verdict.decision == "unavailable" and review.verdict.reviewer != PERSON:
        raise Blocked(503, "reviewer_unavailable", review.verdict.feedback)
    # Samples were never streamed, so an explanation follows on from the first draft.
    last = len(source.rejected)
    attempt = source.attempts[last]
    reason = review.verdict if review.question else review.verdicts[last] or review.verdict
    explanation = explain_block(attempt.draft, reason)
    if exchange.forces_call or not exchange.can_follow(attempt):
        raise Blocked(422, "tool_call_rejected", explanation)
    return Ending(attempt, explanation)
