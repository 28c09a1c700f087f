"""More drafts from the agent's own model: retries after feedback, or parallel samples."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

from reviewer_proxy.core.calls import Draft
from reviewer_proxy.core.verdict import Verdict
from reviewer_proxy.prompting.feedback import describe_attempt
from reviewer_proxy.protocols.llm.exchange import (
    Attempt,
    Exchange,
    Json,
    Rejected,
    Reply,
    add_usage,
)
from reviewer_proxy.protocols.llm.notes import Note
from reviewer_proxy.receipts.text import account_of_rejection, tried

_COOLEST, _WARMEST = 0.3, 1.0


class ModelFailed(Exception):
    """The agent's model gave no draft. The model proxy knows what to tell the client."""

    status = 502


class AgentModel(Protocol):
    async def ask(self, body: bytes, after: Attempt, *, live: bool) -> Reply:
        """One more draft. If `live`, its text goes to a streaming client as it comes."""


class Redrafts:
    def __init__(
        self,
        exchange: Exchange,
        model: AgentModel,
        first: Attempt,
        rounds: int,
        candidates: int,
        *,
        describe: bool,
    ) -> None:
        self._exchange = exchange
        self._model = model
        self._rounds = rounds
        self._describe = describe
        self._candidates = candidates
        self.attempts = [first]
        self.rejected: list[Rejected] = []
        #: What the drafts after the first have cost.
        self.usage: Json = {}
        #: Kept and not raised, so that the drafts so far still get their record.
        self.failure: BaseException | None = None

    async def next(self, rejection: Verdict | None) -> Draft | None:
        last = self.attempts[-1]
        if rejection is None:
            return last.draft
        if len(self.rejected) >= self._rounds or not self._exchange.can_follow(last):
            return None
        reports = describe_attempt(last.draft, rejection)
        accounts = zip(last.draft.calls, map(account_of_rejection, reports), strict=True)
        notes = [Note("", tried(call), account) for call, account in accounts]
        self.rejected.append(Rejected(last, reports, notes if self._describe else ()))
        try:
            reply = await self._model.ask(self._exchange.retry(self.rejected), last, live=True)
        except (ModelFailed, ConnectionError, asyncio.CancelledError) as failure:
            self.failure = failure
            return None
        return self._add(reply)

    async def all(self) -> Sequence[Draft]:
        more = self._candidates - 1 if self._exchange.can_follow(self.attempts[0]) else 0
        step = (_WARMEST - _COOLEST) / max(1, more - 1)
        async with asyncio.TaskGroup() as group:
            samples = [
                group.create_task(self._sample(round(_WARMEST - step * n, 2))) for n in range(more)
            ]
        for sample in samples:
            if (reply := sample.result()) and self._exchange.is_finished(reply.attempts[0]):
                self._add(reply)
            elif reply:
                self.usage = add_usage(self.usage, reply.usage)
        return [attempt.draft for attempt in self.attempts]

    async def _sample(self, temperature: float | None) -> Reply | None:
        """A sample that fails only leaves fewer to choose from."""
        if not self._exchange.takes_temperature:
            temperature = None
        try:
            return await self._model.ask(
                self._exchange.sample(temperature), self.attempts[0], live=False
            )
        except ModelFailed as failure:
            may_be_the_temperature = temperature is not None and failure.status in (400, 422)
            return await self._sample(None) if may_be_the_temperature else None

    def _add(self, reply: Reply) -> Draft:
        self.usage = add_usage(self.usage, reply.usage)
        self.attempts.append(reply.attempts[0])
        return reply.attempts[0].draft
