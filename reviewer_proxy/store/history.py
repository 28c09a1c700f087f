"""Imported traces and recorded reviews, in bulk, for offline work. These calls block."""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from reviewer_proxy.core.record import Label, Result, Review
from reviewer_proxy.core.secrets.marks import Override
from reviewer_proxy.core.secrets.placeholders import Keyed
from reviewer_proxy.core.toolset import NO_TOOLSET
from reviewer_proxy.protocols.review_api import read_toolset
from reviewer_proxy.store import chunks
from reviewer_proxy.store.database import batches, insert_new
from reviewer_proxy.store.documents import read_review
from reviewer_proxy.store.links import own_labels
from reviewer_proxy.store.masking import Masking, mask_key
from reviewer_proxy.store.reading import labels_of, results_of
from reviewer_proxy.store.tables import labels, outcomes, reviews, traces

_ROWS_AT_ONCE = 200


def add_traces(
    engine: sa.Engine,
    lines: Iterable[tuple[dict[str, Any], str]],
    overrides: Sequence[Override] = (),
) -> int:
    """Takes lines of an episode file, each with its group if any. Returns how many were new."""
    with engine.connect() as connection:
        keyed = Keyed(mask_key(connection))
    rows, added = (_row(line, group, keyed, overrides) for line, group in lines), 0
    for some in batches(rows, _ROWS_AT_ONCE):
        with engine.begin() as connection:
            new = insert_new(connection, traces).returning(traces.c.key)
            added += len(connection.execute(new, some).all())
    return added


def imported(engine: sa.Engine, wanted: Callable[[str], bool]) -> Iterator[tuple[str, bytes]]:
    """The key and the line of each trace whose group is wanted."""
    with engine.connect() as connection:
        query = sa.select(traces).order_by(traces.c.key)
        for row in connection.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)):
            if wanted(row.group):
                yield row.key, zlib.decompress(row.document)


def _row(
    line: dict[str, Any], group: str, keyed: Keyed, overrides: Sequence[Override]
) -> dict[str, Any]:
    key = hashlib.sha256(msgspec.json.encode(line, order="sorted")).hexdigest()[:32]
    user = None if line.get("user") is None else str(line["user"])
    tools = read_toolset(msgspec.json.encode(line["tools"])) if line.get("tools") else NO_TOOLSET
    masked = Masking(keyed, tools, overrides).document(msgspec.json.encode(line))
    owner, group = user or group or key, group or key
    return {"key": key, "owner": owner, "group": group, "document": zlib.compress(masked, 1)}


class SessionOutcome(NamedTuple):
    """What was said of a session afterwards."""

    user: str | None
    passed: bool | None
    feedback: str


class StoredReview(NamedTuple):
    review: Review
    results: list[Result]
    labels: list[Label]
    outcome: SessionOutcome
    #: Gives the messages and the tools. Most are never needed, and each repeats the one before.
    texts: Callable[[], tuple[bytes | None, bytes | None]]


def entries(engine: sa.Engine) -> Iterator[StoredReview]:
    """The reviews of one session come together."""
    said = (outcomes.c.user, outcomes.c.passed, sa.func.coalesce(outcomes.c.feedback, ""))
    is_labelled = sa.exists().where(labels.c.review_id == reviews.c.id)
    query = (
        sa.select(reviews.c.document, reviews.c.messages, reviews.c.tools, is_labelled)
        .add_columns(reviews.c.duplicate_of, *said)
        .outerjoin(outcomes, outcomes.c.session == reviews.c.session)
        .order_by(reviews.c.session, reviews.c.id)
        .execution_options(yield_per=_ROWS_AT_ONCE)
    )
    with engine.connect() as connection:
        for document, messages, tools, has_labels, first, *outcome in connection.execute(query):
            review = read_review(document)
            yield StoredReview(
                review,
                results_of(connection, review.id) if review.session else [],
                own_labels(connection, first, labels_of(connection, review.id))
                if has_labels
                else [],
                SessionOutcome(*outcome),
                partial(_texts, connection, messages, tools),
            )


def _texts(
    reader: sa.Connection, messages: str | None, tools: str | None
) -> tuple[bytes | None, bytes | None]:
    """While the reader is open, a pooler may have no second connection to give."""
    with reader.engine.connect() if reader.closed else nullcontext(reader) as connection:
        return chunks.join(connection, messages), chunks.join(connection, tools)


def live_credits(engine: sa.Engine) -> dict[str, list[int]]:
    """For each lesson: how many labelled rejections made with it were right, and wrong."""
    credits: dict[str, list[int]] = defaultdict(lambda: [0, 0])
    query = (
        sa.select(reviews.c.document, sa.func.max(sa.cast(labels.c.correct, sa.Integer)))
        .join(labels, (labels.c.review_id == reviews.c.id) & (labels.c.candidate == 0))
        .where(reviews.c.first_rejected)
        .group_by(reviews.c.id)
    )
    with engine.connect() as connection:
        for document, correct in connection.execute(query):
            for lesson in read_review(document).lessons:
                credits[lesson][int(correct)] += 1
    return credits
