"""Writes a trace as a line that the readers accept, without credentials."""

import itertools
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from reviewer_proxy.domain.conversation import Message
from reviewer_proxy.domain.credentials import redact
from reviewer_proxy.domain.errors import BadInput
from reviewer_proxy.evaluate.cases import AcceptedCall
from reviewer_proxy.evaluate.importers.messages import as_text, known, unpacked
from reviewer_proxy.wire import chat
from reviewer_proxy.wire.models.exchange import Json


class _Draft(chat.Candidate):
    model: str = ""
    correct: bool | None = None
    error: str | None = None


class _Label(msgspec.Struct):
    message: int
    call: int
    correct: bool | None
    write: bool | None = None
    error: str | None = None


class _Line(chat.ConversationBody):
    id: str | int | None = None
    group: str | int | None = None
    user: str | int | None = None
    passed: bool | None = None
    feedback: str | None = None
    labels: list[_Label] | None = None
    drafts: list[_Draft] | None = None
    accepted: list[AcceptedCall] | None = None


#: What a line may hold besides its messages and tools.
FACTS = [name for name in _Line.__struct_fields__ if name not in ("messages", "tools")]


def line_of(messages: list[Message], tools: list[Json] | None, **facts: Any) -> Json:
    if not messages:
        raise BadInput("there are no messages")
    line = known(**facts, tools=tools, messages=msgspec.to_builtins(list(_paired(messages))))
    _check(chat.decode(msgspec.json.encode(line), _Line, "the trace"))
    for message in line["messages"]:
        for call in message.get("tool_calls", ()):
            call["type"] = "function"
    for turn in itertools.chain(line["messages"], line.get("drafts", ())):
        for call in filter(None, [*(turn.get("tool_calls") or ()), turn.get("function_call")]):
            _hide_credentials(call.get("function") or call)
    return line


def _paired(messages: list[Message]) -> Iterator[Message]:
    """Calls without an id get one, and results without one answer the calls in order."""
    waiting: list[str | None] = []
    for index, message in enumerate(messages):
        if message.tool_calls:
            calls = [
                call if call.id else replace(call, id=f"call_{index}_{position}")
                for position, call in enumerate(message.tool_calls)
            ]
            message, waiting = replace(message, tool_calls=calls), [call.id for call in calls]
        elif message.role == "tool" and waiting:
            message = replace(message, tool_call_id=message.tool_call_id or waiting[0])
            waiting = [each for each in waiting if each != message.tool_call_id]
        yield message


def _check(line: _Line) -> None:
    transcript = line.transcript()
    line.catalogue()
    for draft in line.drafts or ():
        if draft.correct is not None:
            draft.as_draft()
    messages = dict(enumerate(transcript.messages if transcript else ()))
    for label in line.labels or ():
        calls = messages.get(label.message, Message("")).tool_calls or ()
        if label.correct is not None and not 0 <= label.call < len(calls):
            where = f"call {label.call} of message {label.message}"
            raise BadInput(f"a label points at {where}: no call")


def _hide_credentials(function: Json) -> None:
    arguments = unpacked(function.get("arguments"))
    if isinstance(arguments, dict) and (hidden := redact(arguments)) is not arguments:
        function["arguments"] = as_text(hidden)
