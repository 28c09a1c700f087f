"""Tells each record's format from its content, and yields a file's traces as episode lines."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from reviewer_proxy.core.conversation import Message
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.evaluate.datasets import FACTS, parse_trace
from reviewer_proxy.evaluate.importers import platforms, records
from reviewer_proxy.evaluate.importers.messages import (
    is_message,
    known,
    read_messages,
    read_system,
    read_tools,
)
from reviewer_proxy.evaluate.importers.records import OnError, reporting_errors
from reviewer_proxy.evaluate.importers.spans import Span, Spool, conversations
from reviewer_proxy.protocols.llm.exchange import Json

#: Keys under which exports list their records.
_WRAPPERS = ("data", "traces", "trace", "batches", "resourceSpans")
_UNKNOWN = (
    "not a transcript (it has no `messages`), a Langfuse trace with its observations, "
    "or OpenTelemetry spans"
)


def read_file(path: Path, on_error: OnError) -> Iterator[Json]:
    with contextlib.closing(Spool()) as spool:
        reader = _Reader(spool, on_error)
        for place, value in _gathered(path, on_error):
            yield from reader.read(place, value)
        for user, session, spans in spool.sessions():
            for each in conversations(spans):
                with reporting_errors(f"{path}: trace {each.id}", on_error):
                    yield _line_of(
                        each.messages,
                        list(each.tools.values()) or None,
                        id=each.id,
                        user=user,
                        group=user or session,
                        passed=each.passed,
                        feedback=each.feedback,
                    )


def _gathered(path: Path, on_error: OnError) -> Iterator[tuple[str, Any]]:
    """A file with one message on each line is one list of messages."""
    loose: dict[str, Json] = {}
    gathering = path.stat().st_size <= records.MAX_BYTES
    for place, value in records.read_values(path, on_error):
        gathering = gathering and not _is_transcript(value)
        if gathering and is_message(value):
            loose[place] = value
        else:
            yield place, value
    yield from [(str(path), list(loose.values()))] if loose and gathering else loose.items()


def _is_transcript(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(is_message, value)) and not any(map(_has_messages, value))
    return _has_messages(value)


def _has_messages(value: Any) -> bool:
    return isinstance(value, dict) and "messages" in value


class _Reader:
    """Yields a transcript at once, and keeps spans until the file ends."""

    def __init__(self, spool: Spool, on_error: OnError) -> None:
        self._spool, self._complain = spool, on_error

    def read(self, place: str, value: Any) -> Iterator[Json]:
        with reporting_errors(place, self._complain):
            if isinstance(value, dict):
                yield from self._object(place, value)
            elif not isinstance(value, list):
                raise BadInput(_UNKNOWN)
            elif _is_transcript(value):
                yield _transcript_line({"messages": value})
            else:
                for number, item in enumerate(value, 1):
                    yield from self.read(f"{place}: record {number}", item)

    def _object(self, place: str, record: Json) -> Iterator[Json]:
        if "messages" in record:
            yield _transcript_line(record)
        elif "observations" in record:
            self._spool.add(platforms.read_trace(record | record.get("trace", {})))
            self._keep(f"{place}: observation", record["observations"], platforms.read_observation)
        elif platforms.is_observation(record):
            self._spool.add(platforms.read_observation(record))
        elif "traceID" in record:
            self._keep(f"{place}: span", record["spans"], platforms.read_jaeger)
        elif "scopeSpans" in record or "instrumentationLibrarySpans" in record:
            self._keep(f"{place}: span", platforms.otlp_spans(record), platforms.read_otlp)
        elif key := next((key for key in _WRAPPERS if key in record), None):
            yield from self.read(place, record[key])
        elif is_message(record):
            raise BadInput("a lone message, outside any conversation")
        else:
            raise BadInput(_UNKNOWN)

    def _keep(self, place: str, spans: Iterable[Json], read: Callable[[Json], Span]) -> None:
        for number, span in enumerate(spans, 1):
            with reporting_errors(f"{place} {number}", self._complain):
                if not isinstance(span, dict):
                    raise BadInput("not an object; export the whole trace, not a list of ids")
                self._spool.add(read(span))


def _line_of(messages: list[Message], tools: list[Json] | None, **facts: Any) -> Json:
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


def _transcript_line(record: Json) -> Json:
    messages = read_system(record.get("system")) + read_messages(record["messages"])
    if record.get("labels") and len(messages) != len(record["messages"]):
        raise BadInput("`labels` count messages, so these must be in Chat Completions form")
    tools = record.get("tools", record.get("functions"))
    facts = {name: record.get(name) for name in FACTS}
    return _line_of(messages, None if tools is None else read_tools(tools), **facts)
