"""A session as one timeline: what was said, and between it each review."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from reviewer_proxy.core.calls import Draft
from reviewer_proxy.core.conversation import Message, Transcript
from reviewer_proxy.core.outcome import is_rejection
from reviewer_proxy.core.record import Review, first_id_at
from reviewer_proxy.store.reading import Record, record_of, records_named, transcript_at
from reviewer_proxy.store.tables import TROUBLED, reviews, sessions

MOST_REVIEWS = 100
_MOST_MESSAGES = 400
_MOST_CHANGES = 40
_MOST_CHOICES, _LONGEST_PAUSE = 10, 3600


class TimelineMessage(msgspec.Struct, frozen=True):
    role: str
    text: str
    receipt: str = ""


class Change(msgspec.Struct, frozen=True):
    """A value's JSON before and after, or None where there was none."""

    path: str
    before: str | None
    after: str | None


class Timeline(NamedTuple):
    records: list[Record]
    transcript: Transcript
    #: Whether the session has reviews before these, and after them.
    has_earlier: bool = False
    has_later: bool = False

    @property
    def steps(self) -> list[tuple[Review, int]]:
        """The drafts that the metrics rest on: each review's first, and the one that it chose."""
        reviewed = (record.review for record in self.records if record.review.drafts)
        distinct = (each for each in reviewed if not each.duplicate_of)
        return [(each, n) for each in distinct for n in sorted({0, each.choice or 0})]

    def entries(self) -> Iterator[TimelineMessage | Record]:
        """A call that has a review appears as that review, and not again as a message."""
        said = list(self._messages())
        told = max(0, len(said) - _MOST_MESSAGES)
        for record in self.records:
            heard = max(told, record.review.heard)
            yield from (each for some in said[told:heard] for each in some)
            yield record
            told = heard
        yield from (each for some in said[told:] for each in some)

    def changes(self, review: Review, candidate: int) -> list[Change]:
        """From the draft that this one followed, in its review or in its turn."""
        earlier = [r.review for r in self.records if r.review.turn == review.turn]
        before = [draft for each in earlier if each.id < review.id for draft in each.drafts]
        before += review.drafts[:candidate]
        return _differences(before[-1], review.drafts[candidate]) if before else []

    def _messages(self) -> Iterator[list[TimelineMessage]]:
        reviewed, has_result = set(), set()
        for record in self.records:
            review = record.review
            reviewed |= {(c.name, c.shown) for draft in review.drafts for c in draft.calls}
            for result in record.results:
                call = review.drafts[review.released or 0].calls[result.position]
                has_result |= {(call.name, call.shown)} if result.outcome.text else set()
        receipts = next((r.review.receipts for r in reversed(self.records) if r.messages), {})
        shown_ids, results = set[str | None](), 0
        for message in self.transcript.messages:
            if message.role == "tool":
                is_shown = message.tool_call_id in shown_ids or is_rejection(message.text)
                receipt = receipts.get(results, "")
                yield [] if is_shown else [TimelineMessage("tool", message.text, receipt)]
                results += 1
                continue
            said = [TimelineMessage(message.role, message.text)] if message.text.strip() else []
            for call_id, name, shown in _calls(message):
                (shown_ids.add if (name, shown) in has_result else shown_ids.discard)(call_id)
                if (name, shown) not in reviewed:
                    said.append(TimelineMessage("call", f"{name} {shown.decode()}"))
            yield said


def timeline_of(connection: sa.Connection, review_id: str, following: int = 0) -> Timeline:
    """The session as far as a review, and `following` reviews on."""
    records, earlier, later = [record_of(connection, review_id)], [], []
    session, turn = records[0].review.session, records[0].review.turn
    if session or records[0].review.retry_of or following:
        # With no session, a turn is as much as is known to belong together.
        in_turn = (reviews.c.id == turn) | (reviews.c.retry_of == turn)
        ids = sa.select(reviews.c.id).where(reviews.c.session == session if session else in_turn)
        preceding = MOST_REVIEWS - following
        before = ids.where(reviews.c.id <= review_id).order_by(reviews.c.id.desc())
        after = ids.where(reviews.c.id > review_id).order_by(reviews.c.id)
        earlier = [*connection.scalars(before.limit(preceding + 1))]
        later = [*connection.scalars(after.limit(following + 1))]
        records = records_named(connection, earlier[:preceding] + later[:following])
    keys = [record.messages for record in records]
    if session and not later:  # What was supplied since shows how the conversation ended.
        last_id = records[-1].review.id
        since = sa.select(sessions.c.messages).where(sessions.c.revision > last_id)
        keys.append(connection.scalar(since.filter_by(id=session)))
    transcript = transcript_at(connection, next(filter(None, reversed(keys)), None))
    return Timeline(
        records, transcript, len(earlier) > MOST_REVIEWS - following, len(later) > following
    )


def rejections_before(connection: sa.Connection, review: Review) -> list[Review]:
    """The latest that it might be a retry of, for a person to choose from."""
    c, since = reviews.c, first_id_at(review.created_at - _LONGEST_PAUSE)
    whose = c.session.is_not_distinct_from(review.session), c.user.is_not_distinct_from(review.user)
    recent = sa.select(c.id).where(TROUBLED, c.id < review.id, c.id >= since, *whose)
    ids = connection.scalars(recent.order_by(c.id.desc()).limit(_MOST_CHOICES)).all()
    found = (record.review for record in reversed(records_named(connection, ids)))
    return [each for each in found if each.may_be_retried_by(review)]


def _calls(message: Message) -> Iterator[tuple[str | None, str, bytes]]:
    for made in message.tool_calls or ():
        if call := made.as_call():
            yield made.id, call.name, call.shown


def _differences(before: Draft, after: Draft) -> list[Change]:
    is_one = max(len(before.calls), len(after.calls)) == 1
    old, new = (dict(_values(draft, numbered=not is_one)) for draft in (before, after))
    changed = [path for path in old | new if old.get(path) != new.get(path)]
    return [Change(path, old.get(path), new.get(path)) for path in changed[:_MOST_CHANGES]]


def _values(draft: Draft, *, numbered: bool) -> Iterator[tuple[str, str]]:
    for number, call in enumerate(draft.calls, 1):
        prefix = f"call {number}: " if numbered else ""
        yield f"{prefix}(tool)", call.full_name
        for name, value in call.arguments.items():
            yield from _leaves(prefix + name, value)


def _leaves(path: str, value: Any) -> Iterator[tuple[str, str]]:
    members: Sequence[tuple[str, Any]] = ()
    if isinstance(value, dict):
        members = [(f"{path}.{name}", each) for name, each in value.items()]
    elif isinstance(value, list):
        members = [(f"{path}[{index}]", each) for index, each in enumerate(value)]
    for member in members:
        yield from _leaves(*member)
    if not members:
        yield path, msgspec.json.encode(value).decode()
