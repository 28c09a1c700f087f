"""Which reviews belong together: a retry with its rejection, and two reviews of one call."""

from collections.abc import Sequence

import sqlalchemy as sa

from reviewer_proxy.core.record import Label, Review, first_id_at
from reviewer_proxy.store.database import batches
from reviewer_proxy.store.reading import labels_of, records_named
from reviewer_proxy.store.tables import linkable, reviews


def linkable_since(connection: sa.Connection, since: float) -> list[str]:
    recent = sa.select(linkable.c.review_id).where(linkable.c.id >= first_id_at(since))
    return sorted(set(connection.scalars(recent)))


def reviews_named(connection: sa.Connection, ids: Sequence[str]) -> list[Review]:
    return [each.review for some in batches(ids) for each in records_named(connection, some)]


def own_labels(
    connection: sa.Connection, duplicate_of: str | None, given: list[Label]
) -> list[Label]:
    """A second review of a call stands in for the first only with labels that the first lacks."""
    first = labels_of(connection, duplicate_of) if duplicate_of and given else []
    return [label for label in given if all(label.source != each.source for each in first)]


def set_links(connection: sa.Connection, review_id: str, /, **values: object) -> None:
    """A review that joins a turn brings its own retries along."""
    connection.execute(sa.update(reviews).filter_by(id=review_id).values(values))
    if turn := values.get("retry_of"):
        followers = sa.update(reviews).filter_by(retry_of=review_id)
        connection.execute(followers.values(retry_of=turn, unchanged=False))
