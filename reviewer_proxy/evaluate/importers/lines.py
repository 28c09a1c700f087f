"""Writes a trace or a chat transcript as a line that the readers accept, without credentials."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from reviewer_proxy.core.conversation import Message
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.evaluate.datasets import FACTS, parse_trace
from reviewer_proxy.evaluate.importers.messages import known, read_messages, read_system, read_tools
from reviewer_proxy.protocols.llm.exchange import Json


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


def read_transcript(record: Json) -> Json:
    messages = read_system(record.get("system")) + read_messages(record["messages"])
    if record.get("labels") and len(messages) != len(record["messages"]):
        raise BadInput("`labels` count messages, so these must be in Chat Completions form")
    tools = record.get("tools", record.get("functions"))
    facts = {name: record.get(name) for name in FACTS}
    return line_of(messages, None if tools is None else read_tools(tools), **facts)
