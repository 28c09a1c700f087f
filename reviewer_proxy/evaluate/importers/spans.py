"""Sorts an export's spans on disk, and joins each session's into conversations."""

import itertools
import sqlite3
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from reviewer_proxy.core.conversation import Message
from reviewer_proxy.protocols.decoding import decode
from reviewer_proxy.protocols.llm.exchange import Json

# Bounds the work and the memory for a session in which unrelated runs pile up.
_MOST_OPEN = 64
_BY_CONVERSATION = """
    SELECT t.user, t.session, coalesce(t.session, trace) AS conversation, body
    FROM spans JOIN (
        SELECT trace, max(user) AS user, max(session) AS session FROM spans GROUP BY trace
    ) AS t USING (trace)
    WHERE body IS NOT NULL
    ORDER BY t.user, conversation, start, trace, id
"""


class LlmCall(msgspec.Struct, tag=True):
    """One request to a model, and its answer."""

    asked: list[Message]
    answer: list[Message]
    tools: list[Json]


class ToolRun(msgspec.Struct, tag=True):
    name: str | None
    call_id: str | None
    result: str
    failed: bool


class AgentRun(msgspec.Struct, tag=True):
    """Some frameworks give the instructions here, and leave them out of each request."""

    instructions: list[Message]


class Scores(msgspec.Struct, tag=True):
    passed: bool | None
    comments: list[str]


class Span(msgspec.Struct):
    trace: str
    id: str = ""
    parent: str | None = None
    #: Text that sorts by time.
    start: str = ""
    user: str | None = None
    session: str | None = None
    event: LlmCall | ToolRun | AgentRun | Scores | None = None


class Spool:
    """A conversation's spans may lie anywhere in a file, so they wait in a temporary database."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.execute(
            "CREATE TABLE spans (trace, id, start, user, session, body, UNIQUE (trace, id))"
        )

    def close(self) -> None:
        self._database.close()

    def add(self, span: Span) -> None:
        if span.event or span.user or span.session:
            body = msgspec.json.encode(span)
            # Decoding checks the types now, while the record can still be named.
            decode(body, Span, "the span")
            row = (span.trace, span.id, span.start, span.user, span.session, span.event and body)
            self._database.execute("INSERT OR IGNORE INTO spans VALUES (?, ?, ?, ?, ?, ?)", row)

    def sessions(self) -> Iterator[tuple[str | None, str | None, Iterator[Span]]]:
        """The user, the session and its spans by time. A trace with no session stands alone."""
        rows = self._database.execute(_BY_CONVERSATION)
        for (user, session, _), some in itertools.groupby(rows, lambda row: row[:3]):
            yield user, session, (msgspec.json.decode(row[3], type=Span) for row in some)


@dataclass
class SpanConversation:
    id: str
    system: list[Message]
    #: What the latest request followed on from, and what it got.
    history: list[Message] = field(default_factory=list)
    answer: list[Message] = field(default_factory=list)
    #: By call id: results that no later request has shown yet.
    results: dict[str | None, Message] = field(default_factory=dict)
    tools: dict[str, Json] = field(default_factory=dict)
    #: By trace, in order.
    scores: dict[str, Scores | None] = field(default_factory=dict)

    @property
    def messages(self) -> list[Message]:
        return [*self.system, *self.history, *self.answer, *self.results.values()]

    @property
    def passed(self) -> bool | None:
        verdicts = [s.passed for s in self.scores.values() if s and s.passed is not None]
        return all(verdicts) if verdicts else None

    @property
    def feedback(self) -> str | None:
        return "\n".join(text for s in self.scores.values() if s for text in s.comments) or None

    def history_with(self, asked: list[Message], *, may_retry: bool) -> list[Message] | None:
        """The history once this request is part of it, if it belongs here."""
        so_far = self.history + self.answer
        if self.answer and _same(so_far, asked[: len(so_far)]):
            return so_far + asked[len(so_far) :]
        if may_retry and _same(self.history, asked):
            return self.history
        # A request whose history is trimmed, or kept by the provider, still answers the calls.
        start = max((n + 1 for n, m in enumerate(asked) if m.role == "assistant"), default=0)
        called = {call.id for m in self.answer for call in m.tool_calls or () if call.id}
        if any(message.tool_call_id in called for message in asked[start:]):
            return so_far + asked[start:]
        return None

    def take_result(self, run: ToolRun) -> bool:
        for call in (call for message in self.answer for call in message.tool_calls or ()):
            named = call.function and call.function.name == run.name
            if call.id not in self.results and (call.id == run.call_id if run.call_id else named):
                failed = run.failed or None
                self.results[call.id] = Message("tool", run.result, None, call.id, None, failed)
                return True
        return False


def conversations(spans: Iterable[Span]) -> Iterator[SpanConversation]:
    """Takes spans by time. Each agent that keeps a history of its own gets a conversation."""
    recent: deque[SpanConversation] = deque()
    instructions: dict[str | None, list[Message]] = {}
    scores: dict[str, Scores] = {}
    started: Counter[str] = Counter()
    for span in spans:
        match span.event:
            case Scores():
                scores[span.trace] = span.event
            case AgentRun(given) if given:
                instructions[span.id] = given
            case ToolRun():
                any(each.take_result(span.event) for each in recent if span.trace in each.scores)
            case LlmCall(asked, answer, tools):
                opening = next((n for n, m in enumerate(asked) if m.role != "system"), len(asked))
                system = asked[:opening] or instructions.get(span.parent, [])
                asked = asked[opening:]
                current = _continued(recent, span.trace, system, asked)
                if current is None:
                    started[span.trace] += 1
                    current = SpanConversation(f"{span.trace}/{started[span.trace]}", system, asked)
                current.system = system or current.system
                current.answer, current.results = answer, {}
                current.tools |= {tool["function"]["name"]: tool for tool in tools}
                current.scores[span.trace] = scores.get(span.trace)
                recent.appendleft(current)
                if len(recent) > _MOST_OPEN:
                    yield recent.pop()
    yield from reversed(recent)


def _continued(
    recent: deque[SpanConversation], trace: str, system: list[Message], asked: list[Message]
) -> SpanConversation | None:
    """Takes out the conversation that this request belongs to, and extends its history."""
    for index, each in enumerate(recent):
        may_retry = trace in each.scores and system == each.system
        if (history := each.history_with(asked, may_retry=may_retry)) is not None:
            each.history = history
            del recent[index]
            return each
    return None


def _same(some: list[Message], others: list[Message]) -> bool:
    return len(some) == len(others) and all(
        _identity(a) == _identity(b) for a, b in zip(some, others, strict=True)
    )


def _identity(message: Message) -> Any:
    """Frameworks rewrite arguments and results when they repeat them, but keep the ids."""
    calls = [(call.id, call.function and call.function.name) for call in message.tool_calls or ()]
    return message.role, calls or message.tool_call_id or message.text.strip()
