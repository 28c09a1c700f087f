"""Lets a model stand in for the agent, and redraft a recorded turn as a model proxy would ask."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from reviewer_proxy.clients.batch import OfflineModel
from reviewer_proxy.core.calls import Call, Draft
from reviewer_proxy.core.conversation import Message
from reviewer_proxy.core.errors import Unavailable
from reviewer_proxy.engine.redrafts import ModelFailed, Redrafts
from reviewer_proxy.evaluate.cases import AcceptedCall, Case
from reviewer_proxy.protocols.llm.chat import ChatExchange
from reviewer_proxy.protocols.llm.exchange import Attempt, BrokenReply, Reply

_LEFT_OUT = ""
_IGNORED = re.compile(r"[\s,./_*^-]")


def is_accepted(draft: Draft, accepted: Sequence[AcceptedCall]) -> bool:
    """Whether the calls can be paired, in any order, with the accepted ones."""
    if len(draft.calls) != len(accepted):
        return False
    partners: dict[int, Call] = {}

    def place(call: Call, tried: set[int]) -> bool:
        for index, wanted in enumerate(accepted):
            if index not in tried and _is_call(call, wanted):
                tried.add(index)
                if index not in partners or place(partners[index], tried):
                    partners[index] = call
                    return True
        return False

    return all(place(call, set()) for call in draft.calls)


def _is_call(call: Call, wanted: AcceptedCall) -> bool:
    return call.name == wanted.name and not call.fault and _is(call.arguments, wanted.arguments)


def _is(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        fields = {k: each if isinstance(each, list) else [each] for k, each in wanted.items()}
        return isinstance(value, dict) and all(
            any(_is(value[name], each) for each in fields.get(name, ()))
            if name in value
            else _LEFT_OUT in fields[name]
            for name in value.keys() | fields.keys()
        )
    if isinstance(value, list):
        items = [] if wanted == _LEFT_OUT else wanted
        return isinstance(items, list) and len(value) == len(items) and all(map(_is, value, items))
    if isinstance(value, str) and isinstance(wanted, str):
        return _plain(value) == _plain(wanted)
    return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)


def _plain(text: str) -> str:
    return _IGNORED.sub("", text).casefold().replace("'", '"')


class SimulatedAgent:
    """Sees the conversation, its tools and the feedback: never a label."""

    def __init__(self, model: OfflineModel, case: Case) -> None:
        self._model = model
        request: dict[str, Any] = {
            "messages": list(map(_sendable, case.conversation.transcript.messages))
        }
        if tools := case.toolset.source:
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
