"""Reads all the records in order, for offline work. These calls block."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa

from reviewer_proxy.domain.record import Label, Result, Review
from reviewer_proxy.store import chunks
from reviewer_proxy.store.documents import read_review
from reviewer_proxy.store.reading import labels_of, results_of
from reviewer_proxy.store.tables import labels, outcomes, reviews


class Aftermath(NamedTuple):
    """What was said of a session afterwards."""

    user: str | None
    passed: bool | None
    feedback: str


class Entry(NamedTuple):
    review: Review
    results: list[Result]
    labels: list[Label]
    aftermath: Aftermath
    #: Gives the messages and the tools. Most are never needed, and each repeats the one before.
    texts: Callable[[], tuple[bytes | None, bytes | None]]


def entries(engine: sa.Engine) -> Iterator[Entry]:
    """Each session's come together."""
    said = (outcomes.c.user, outcomes.c.passed, sa.func.coalesce(outcomes.c.feedback, ""))
    is_labelled = sa.exists().where(labels.c.review_id == reviews.c.id)
    query = (
        sa.select(reviews.c.document, reviews.c.messages, reviews.c.tools, is_labelled, *said)
        .outerjoin(outcomes, outcomes.c.session == reviews.c.session)
        .order_by(reviews.c.session, reviews.c.id)
        .execution_options(yield_per=200)
    )
    with engine.connect() as connection:
        for document, messages, tools, has_labels, *aftermath in connection.execute(query):
            review = read_review(document)
            yield Entry(
                review,
                results_of(connection, review.id) if review.session else [],
                labels_of(connection, review.id) if has_labels else [],
                Aftermath(*aftermath),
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
