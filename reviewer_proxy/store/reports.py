"""Groups the labelled turns, so that the metrics always follow from what is stored now."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any, get_args

import sqlalchemy as sa

from reviewer_proxy.core.metrics import Report, Tally, report
from reviewer_proxy.core.record import Source, first_id_at
from reviewer_proxy.core.reviewer import Mode
from reviewer_proxy.store.activity import DAY, HOUR, turns_by_mode
from reviewer_proxy.store.tables import labels, reviews

_first, _retry, _later = (reviews.alias(name) for name in ("first", "retry", "later"))
_first_label, _released_label, _other_label = (labels.alias() for _ in range(3))

# A second review of the same call stands in for the first only while that has no label.
_is_counted_elsewhere = sa.exists().where(
    _other_label.c.review_id == _first.c.duplicate_of,
    _other_label.c.source == _first_label.c.source,
)
# An outage is not a verdict, so it opens no turn.
_opens_turn = (
    _first.c.retry_of.is_(None)
    & _first.c.decision.in_(["approve", "revise", "deny"])
    & (_first.c.duplicate_of.is_(None) | ~_is_counted_elsewhere)
)
_retries = sa.select(sa.func.min(_later.c.id)).where(_later.c.retry_of == _first.c.id)
_retries = _retries.correlate(_first)
_released_retry = _retries.where(_later.c.choice.is_not(None)).scalar_subquery()
_released_id = sa.func.coalesce(_retry.c.id, _first.c.id)
_released_choice = sa.func.coalesce(_retry.c.choice, _first.c.choice)
# A reply in text after a rejection ran nothing, unless a label says that text was the answer.
_ran_nothing = (_first.c.decision != "approve") & _retry.c.id.is_(None)

_TALLY = (
    _first_label.c.source,
    _first.c.mode,
    _first_label.c.correct,
    _first.c.first_rejected,
    (_released_label.c.correct.is_not(None) | ~_ran_nothing).label("released"),
    sa.func.coalesce(
        _released_label.c.correct, sa.case((_retry.c.unchanged, _first_label.c.correct))
    ).label("released_right"),
    _first_label.c.weight,
    _first.c.lone,
    sa.case((_first.c.lone & _first.c.first_rejected, _retries.scalar_subquery()))
    .is_not(None)
    .label("retried"),
)
_TALLIES = (
    sa.select(_first.c.tool, *_TALLY, sa.func.count())
    .select_from(_first_label)
    # An outer join, so that the planner starts from the few labels and not the many reviews.
    .outerjoin(_first, (_first.c.id == _first_label.c.review_id) & _opens_turn)
    .outerjoin(_retry, _retry.c.id == sa.case((_first.c.decision != "approve", _released_retry)))
    .outerjoin(
        _released_label,
        (_released_label.c.review_id == _released_id)
        & (_released_label.c.candidate == _released_choice)
        & (_released_label.c.source == _first_label.c.source),
    )
    .where(_first_label.c.candidate == 0)
    .group_by(_first.c.tool, *_TALLY)
)

#: By source and mode, and then by tool.
Tallies = dict[tuple[Source, Mode], dict[str, list[Tally]]]


def read_tallies(connection: sa.Connection, sources: Sequence[Source], since: float = 0) -> Tallies:
    wanted = _first_label.c.source.in_(sources), _first_label.c.review_id >= first_id_at(since)
    tallies: Tallies = defaultdict(lambda: defaultdict(list))
    fields: list[Any]
    rows = connection.execute(_TALLIES.where(*wanted))
    for tool, source, mode, *fields, lone, retried, count in rows:
        if mode:
            tally = Tally(*fields, count, lone, retried)  # type: ignore[call-arg]
            tallies[source, mode][tool].append(tally)
    return tallies


def read_reports(connection: sa.Connection, since: float = 0) -> list[Report]:
    """`since` goes back to the start of its hour, and may be at most a week ago."""
    since = since // HOUR * HOUR
    tallies = read_tallies(connection, get_args(Source), since)
    turns = turns_by_mode(connection, HOUR if since else DAY, since)
    for mode in turns:
        tallies.setdefault(("human", mode), {})  # Shows a coverage of 0 before the first label.
    return [
        report(source, mode, chain(*by_tool.values()), turns.get(mode, 0))
        for (source, mode), by_tool in tallies.items()
    ]
