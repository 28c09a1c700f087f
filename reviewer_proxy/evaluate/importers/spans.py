"""What an export's spans have in common, and a place on disk to sort them."""

import itertools
import sqlite3
from collections.abc import Iterator

import msgspec

from reviewer_proxy.domain.conversation import Message
from reviewer_proxy.wire.decoding import decode
from reviewer_proxy.wire.models.exchange import Json


class Exchange(msgspec.Struct, tag=True):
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
    event: Exchange | ToolRun | AgentRun | Scores | None = None


_BY_CONVERSATION = """
    SELECT t.user, t.session, coalesce(t.session, trace) AS conversation, body
    FROM spans JOIN (
        SELECT trace, max(user) AS user, max(session) AS session FROM spans GROUP BY trace
    ) AS t USING (trace)
    WHERE body IS NOT NULL
    ORDER BY t.user, conversation, start, trace, id
"""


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
