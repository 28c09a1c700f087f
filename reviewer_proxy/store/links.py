"""Which reviews belong together: a retry with its rejection, and two reviews of one call."""

from collections.abc import Sequence

import sqlalchemy as sa

from reviewer_proxy.core.record import Review, first_id_at
from reviewer_proxy.store.reading import records_named
from reviewer_proxy.store.tables import linkable, reviews

_IDS_PER_QUERY = 500


def linkable_since(connection: sa.Connection, since: float) -> list[str]:
    recent = sa.select(linkable.c.review_id).where(linkable.c.id >= first_id_at(since))
    return sorted(set(connection.scalars(recent)))


def reviews_named(connection: sa.Connection, ids: Sequence[str]) -> list[Review]:
    batches = (ids[at : at + _IDS_PER_QUERY] for at in range(0, len(ids), _IDS_PER_QUERY))
    return [record.review for some in batches for record in records_named(connection, some)]


def set_links(connection: sa.Connection, review_id: str, /, **values: object) -> None:
    """A review that joins a turn brings its own retries along."""
    connection.execute(sa.update(reviews).filter_by(id=review_id).values(values))
    if turn := values.get("retry_of"):
        followers = sa.update(reviews).filter_by(retry_of=review_id)
        connection.execute(followers.values(retry_of=turn, unchanged=False))
