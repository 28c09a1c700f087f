"""Writes a trace as a line that the readers accept."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from reviewer_proxy.domain.conversation import Message
from reviewer_proxy.domain.errors import BadInput
from reviewer_proxy.evaluate.datasets import parse_trace
from reviewer_proxy.evaluate.importers.messages import known
from reviewer_proxy.wire.models.exchange import Json


def line_of(messages: list[Message], tools: list[Json] | None, **facts: Any) -> Json:
    if not messages:
        raise BadInput("there are no messages")
    line = known(**facts, tools=tools, messages=msgspec.to_builtins(list(_paired(messages))))
    parse_trace(msgspec.json.encode(line), "")
    for message in line["messages"]:
        for call in message.get("tool_calls", ()):
            call["type"] = "function"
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
