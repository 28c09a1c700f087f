"""Reads one review's record, and what a session has gained."""

import time
from collections.abc import Sequence, Set
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from reviewer_proxy.core.conversation import NO_TRANSCRIPT, Transcript
from reviewer_proxy.core.errors import NotFound
from reviewer_proxy.core.outcome import UNKNOWN
from reviewer_proxy.core.record import CLIENT_RUNS, Label, Result, Review
from reviewer_proxy.core.secrets.masker import mask_text
from reviewer_proxy.protocols.tool_calls import read_transcript
from reviewer_proxy.store import chunks
from reviewer_proxy.store.approvals import LAST_DEADLINE
from reviewer_proxy.store.database import batches
from reviewer_proxy.store.documents import read_review
from reviewer_proxy.store.tables import facts, labels, results, reviews, sessions

# Built once, since every new session runs it. A held call has done nothing to its session yet.
_NAMED = sa.bindparam("session", type_=sa.Text)
_CONTENTS = sa.union_all(
    sa.select(sa.literal("review"), reviews.c.id, sa.cast(results.c.position, sa.Float))
    .outerjoin(results, results.c.review_id == reviews.c.id)
    .where(reviews.c.session == _NAMED)
    .where(reviews.c.decision.is_not(None) | (reviews.c.mode == "shadow")),
    sa.select(sa.literal("revision"), sessions.c.revision, sa.null()).where(
        sessions.c.id == _NAMED
    ),
    sa.select(sa.literal("deadline"), sa.null(), LAST_DEADLINE.scalar_subquery()),
)
_SOME = sa.bindparam("ids", type_=sa.Text, expanding=True)
_REVIEWS = sa.select(reviews.c.document).where(reviews.c.id.in_(_SOME))
_RESULTS = sa.select(results.c.document).where(results.c.review_id.in_(_SOME))


class Record(msgspec.Struct, frozen=True):
    review: Review
    results: list[Result]
    labels: list[Label]
    #: Keys for `chunks.join`.
    messages: str | None
    tools: str | None


class KnownRecords(NamedTuple):
    """What a process has of a session already."""

    reviews: Set[str] = frozenset()
    results: Set[tuple[str, int]] = frozenset()
    revision: str = ""


class SuppliedConversation(NamedTuple):
    revision: str
    user: str | None
    messages: bytes | None
    tools: bytes | None
    whole: bool


class SessionUpdate(NamedTuple):
    reviews: list[Review]
    results: list[Result]
    supplied: SuppliedConversation | None
    #: When the last unused approval runs out, in any session.
    allowed_until: float


def session_update(connection: sa.Connection, session: str, known: KnownRecords) -> SessionUpdate:
    unread, finished, supplied, allowed_until = set(), set(), None, 0.0
    for kind, name, number in connection.execute(_CONTENTS, {"session": session}).all():
        if kind == "deadline":
            allowed_until = number or 0.0
        elif kind == "revision":
            supplied = None if name == known.revision else _supplied(connection, session)
        else:
            unread |= set() if name in known.reviews else {name}
            finished |= set() if number is None or (name, number) in known.results else {name}
    return SessionUpdate(
        [read_review(each) for each in _documents(connection, _REVIEWS, unread)],
        [_read_result(each) for each in _documents(connection, _RESULTS, finished)],
        supplied,
        allowed_until,
    )


def record_of(connection: sa.Connection, review_id: str) -> Record:
    if found := records_named(connection, [review_id]):
        return found[0]
    raise NotFound("There is no review with that id.")


def records_named(connection: sa.Connection, ids: Sequence[str]) -> list[Record]:
    """For a few hundred at most. The oldest comes first."""
    rows = connection.execute(sa.select(reviews).where(reviews.c.id.in_(ids)).order_by("id"))
    found = {r.id: Record(_with_links(r), [], [], r.messages, r.tools) for r in rows}
    for result in map(_read_result, _documents(connection, _RESULTS, set(found))):
        found[result.review_id].results.append(result)
    for label in labels_of(connection, *found):
        found[label.review_id].labels.append(label)
    return [_with_unknown_results(record) for record in found.values()]


def messages_of(connection: sa.Connection, review_id: str) -> tuple[bytes | None, bool]:
    """A review's conversation, and whether it was whole."""
    record = record_of(connection, review_id)
    return chunks.join(connection, record.messages), record.review.whole


def transcript_at(connection: sa.Connection, key: str | None) -> Transcript:
    return read_transcript(data) if (data := chunks.join(connection, key)) else NO_TRANSCRIPT


def labels_of(connection: sa.Connection, *ids: str) -> list[Label]:
    fields = (labels.c[name] for name in Label.__struct_fields__)
    labelled = connection.execute(sa.select(*fields).where(labels.c.review_id.in_(ids)))
    return [Label(*each) for each in labelled]


def results_of(connection: sa.Connection, review_id: str) -> list[Result]:
    found = map(_read_result, _documents(connection, _RESULTS, {review_id}))
    return sorted(found, key=lambda result: result.position)


def local_key(connection: sa.Connection) -> str:
    return str(connection.scalar(sa.select(facts.c.secret)))


def label_row(label: Label) -> dict[str, Any]:
    row = msgspec.structs.asdict(label)
    return row | {"note": mask_text(label.note), "created_at": time.time()}


def _with_links(row: sa.Row[*tuple[Any, ...]]) -> Review:
    links = {name: getattr(row, name) for name in ("retry_of", "duplicate_of", "unchanged")}
    return msgspec.structs.replace(read_review(row.document), **links)


def _with_unknown_results(record: Record) -> Record:
    """A call that was released and has no result is under way, or its proxy died."""
    review, known = record.review, {result.position: result for result in record.results}
    if review.released is None or review.door in CLIENT_RUNS:
        return record
    positions = range(len(review.drafts[review.released].calls))
    filled = [
        known.get(n) or Result(review.id, n, UNKNOWN, review.created_at, 0) for n in positions
    ]
    return msgspec.structs.replace(record, results=filled)


def _supplied(connection: sa.Connection, session: str) -> SuppliedConversation | None:
    row = connection.execute(sa.select(sessions).filter_by(id=session)).first()
    if row is None:
        return None
    messages, tools = chunks.join(connection, row.messages), chunks.join(connection, row.tools)
    return SuppliedConversation(row.revision, row.user, messages, tools, row.whole)


def _documents(connection: sa.Connection, query: sa.Select[bytes], ids: set[str]) -> list[bytes]:
    return [each for some in batches(ids) for each in connection.scalars(query, {"ids": some})]


def _read_result(document: bytes) -> Result:
    return msgspec.json.decode(document, type=Result)
