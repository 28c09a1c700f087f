"""Finds reviews, newest first. Each page reads a bounded stretch, however many are stored."""

from typing import Annotated, Literal

import msgspec
import sqlalchemy as sa

from reviewer_proxy.core.record import time_of
from reviewer_proxy.core.reviewer import Mode
from reviewer_proxy.store.tables import TROUBLED, approvals, labels, reviews

_STRETCH = 20_000

Verdicts = Literal["stopped", "approve", "corrected", "revise", "deny", "held", "unavailable"]
_Conditions = list[sa.ColumnElement[bool] | sa.TextClause]

_c = reviews.c
_LABEL = (
    sa.select(labels.c.correct)
    .where(labels.c.review_id == _c.id, labels.c.candidate == 0, labels.c.source == "human")
    .scalar_subquery()
)
# A proxy that is killed while it holds a call never finishes that review.
_WAS_ANSWERED = sa.exists().where(approvals.c.review_id == _c.id, approvals.c.state != "waiting")
_DECISION = sa.case(
    ((_c.decision == "approve") & _c.first_rejected, "corrected"),
    (_c.decision.is_not(None), _c.decision),
    (_WAS_ANSWERED, "unavailable"),
    else_="pending",
)
_SHOWN = (_c.id, _c.tool, _c.session, _c.mode, _DECISION, _c.reviewer, _c.risk, _c.summary, _LABEL)


class Search(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    #: A review's id, a session, a user, or words of the tool, its arguments or the feedback.
    q: Annotated[str, msgspec.Meta(max_length=500)] = ""
    decision: Verdicts | None = None
    tool: str = ""
    mode: Mode | None = None
    label: Literal["none", "right", "wrong"] | None = None
    #: The `older` of the page before.
    before: str = ""
    limit: Annotated[int, msgspec.Meta(ge=1, le=500)] = 50


class Found(msgspec.Struct, frozen=True):
    id: str
    created_at: float
    tool: str
    session: str | None
    mode: Mode
    decision: str
    reviewer: str | None
    risk: float | None
    summary: str
    #: A person's label on the first draft.
    correct: bool | None


class SearchResults(msgspec.Struct, frozen=True):
    reviews: list[Found]
    #: Where to go on from. A page can be short, or empty, and still have one.
    older: str | None


def search(connection: sa.Connection, asked: Search) -> SearchResults:
    indexed, others = _conditions(connection, asked)
    indexed += [_c.id < asked.before] if asked.before else []
    newest_first, last = sa.select(_c.id).where(*indexed).order_by(_c.id.desc()), None
    if others and (last := connection.scalar(newest_first.offset(_STRETCH).limit(1))):
        others.append(_c.id >= last)
    query = newest_first.with_only_columns(*_SHOWN).where(*others).limit(asked.limit + 1)
    found = [Found(row[0], time_of(row[0]), *row[1:]) for row in connection.execute(query)]
    page = found[: asked.limit]
    return SearchResults(page, page[-1].id if len(found) > asked.limit else last)


def _conditions(connection: sa.Connection, asked: Search) -> tuple[_Conditions, _Conditions]:
    """At most one that an index can answer, and those that need each row read."""
    indexed: _Conditions = []
    others: _Conditions = []
    if text := asked.q.strip():
        exact = (column == text for column in (_c.id, _c.session, _c.user))
        known = (e for e in exact if connection.scalar(sa.select(_c.id).where(e).limit(1)))
        indexed += [*known][:1]
        words = () if indexed else text.split()
        others += [(_c.tool + " " + _c.summary).icontains(w, autoescape=True) for w in words]
    if asked.tool:
        indexed.append(_c.tool == asked.tool)
    if asked.decision not in (None, "approve"):
        indexed.append(TROUBLED)
    if asked.decision:
        stopped = ("corrected", "revise", "deny")
        others.append(_DECISION.in_(stopped if asked.decision == "stopped" else [asked.decision]))
        others.append(_c.duplicate_of.is_(None))  # As on the overview, a call counts once.
    if asked.mode:
        others.append(_c.mode == asked.mode)
    if asked.label:
        others.append(_LABEL.is_({"none": None, "right": True, "wrong": False}[asked.label]))
    return indexed[:1], indexed[1:] + others
