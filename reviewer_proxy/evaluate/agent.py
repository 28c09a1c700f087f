"""Lets a model stand in for the agent, and redraft a recorded turn as a model door would ask."""

from typing import Any

import msgspec

from reviewer_proxy.domain.calls import Draft
from reviewer_proxy.domain.conversation import Message
from reviewer_proxy.domain.errors import Unavailable
from reviewer_proxy.evaluate.cases import Case
from reviewer_proxy.flows.redrafts import ModelFailed, Redrafts
from reviewer_proxy.upstream.offline import ChatModel
from reviewer_proxy.wire.models.chat import ChatExchange
from reviewer_proxy.wire.models.exchange import Attempt, BrokenReply, Reply


class StandIn:
    """Sees the conversation, its tools and the feedback: never a label."""

    def __init__(self, model: ChatModel, case: Case) -> None:
        self._model = model
        request: dict[str, Any] = {
            "messages": list(map(_sendable, case.conversation.transcript.messages))
        }
        if tools := case.catalogue.source:
            request["tools"] = msgspec.Raw(tools.data)
        self.exchange = ChatExchange(msgspec.json.encode(request))

    def after(self, first: Draft, rounds: int, *, describe: bool) -> Redrafts:
        calls = [
            {"function": {"name": call.name, "arguments": call.shown.decode()}}
            for call in first.calls
        ]
        choice = {"message": {"content": first.content, "tool_calls": calls}}
        return Redrafts(
            self.exchange, self, Attempt(first, [choice], {}), rounds, 1, describe=describe
        )

    async def draft(self, **options: Any) -> Draft:
        """A first draft. Raises Unavailable."""
        request = msgspec.json.decode(self.exchange.body) | options
        return (await self._model.complete(request, self._read)).attempts[0].draft

    async def ask(self, body: bytes, after: Attempt, *, live: bool) -> Reply:
        try:
            return await self._model.complete(msgspec.json.decode(body), self._read)
        except Unavailable as error:
            raise ModelFailed(str(error)) from None

    def _read(self, body: bytes) -> Reply:
        try:
            reply = self.exchange.read(body)
        except BrokenReply as error:
            raise Unavailable(f"its reply cannot be read: {error}") from None
        if not (reply.attempts and self.exchange.is_finished(reply.attempts[0])):
            raise Unavailable("its reply holds no finished draft")
        return reply


def _sendable(message: Message) -> dict[str, Any]:
    """Review keeps a message in less, and in more, than Chat Completions allows."""
    plain = Message(message.role, message.text or None, message.tool_calls, message.tool_call_id)
    fields: dict[str, Any] = {"content": ""} | msgspec.to_builtins(plain)
    for call in fields.get("tool_calls", ()):
        call["type"] = "custom" if "custom" in call else "function"
    return fields
