"""A person's say on one draft: a label, an answer to a held call, or an allowance."""

import time

import sqlalchemy as sa
from msgspec.structs import replace

from reviewer_proxy.domain.credentials import mask_text
from reviewer_proxy.domain.errors import BadInput, Conflict, NotFound
from reviewer_proxy.domain.people import Allowance, Hold, HoldState
from reviewer_proxy.domain.record import Label, Review
from reviewer_proxy.store import decisions
from reviewer_proxy.store.reading import labels_of, record_of

_ENDINGS = {
    "expired": "Its deadline has passed. You can still allow the agent's next try.",
    "abandoned": "Its agent has stopped waiting. You can still allow the agent's next try.",
}


def candidate_of(review: Review, given: int | None) -> int:
    count = len(review.drafts)
    candidate = 0 if given is None and count == 1 else given
    if candidate is None or not 0 <= candidate < count:
        raise BadInput(f"this review has {count} candidates; give an index in `candidate`")
    return candidate


def put_label(connection: sa.Connection, label: Label, weight: float | None = None) -> Label:
    """With no weight given, a draft that was drawn as a sample keeps the one that it has."""
    same = (label.candidate, label.source)
    earlier = [
        e.weight for e in labels_of(connection, label.review_id) if (e.candidate, e.source) == same
    ]
    label = replace(label, weight=weight or next(iter(earlier), 1.0))
    decisions.put_label(connection, label)
    return label


def answer_hold(
    connection: sa.Connection, review_id: str, approve: bool, author: str, note: str
) -> Hold:
    state: HoldState = "approved" if approve else "denied"
    in_time = decisions.end_hold(connection, review_id, state, author, mask_text(note))
    hold = decisions.holds_of(connection, [review_id]).get(review_id)
    if hold is None:
        raise NotFound("No call was held under that id.")
    if not in_time:
        raise Conflict(_ENDINGS.get(hold.state) or f"It was {hold.state} by {hold.author} already.")
    put_label(connection, Label(review_id, hold.candidate, "human", approve, 1, note, author))
    decisions.note_deed(connection, author, state, review_id)
    return hold


def allow(
    connection: sa.Connection, review_id: str, given: int | None, seconds: float, author: str
) -> Allowance:
    review = record_of(connection, review_id).review
    candidate = candidate_of(review, given)
    seal = dict(enumerate(review.seals)).get(candidate)
    if not seal:
        raise Conflict("Only a call that was withheld, and that could be read, can be allowed.")
    allowance = Allowance(review_id, candidate, time.time() + seconds, author)
    decisions.add_allowance(connection, seal, allowance)
    put_label(connection, Label(review_id, candidate, "human", True, 1, "allowed", author))
    decisions.note_deed(connection, author, "allowed", review_id)
    return allowance
