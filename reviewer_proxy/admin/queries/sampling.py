"""Draws traces for annotation: from every kind, and more of those that the reviewer doubted."""

import heapq
import random
from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
import sqlalchemy as sa

from reviewer_proxy.core.errors import Conflict
from reviewer_proxy.core.record import new_id
from reviewer_proxy.store.tables import facts, items, labels, outcomes, reviews

_MOST_REVIEWS = 100_000
_DOUBTFUL_RISKS = (0.2, 0.8)
_LONG = 6
#: How much likelier each kind is to be drawn.
_OVERSAMPLING = {"uncertain": 4, "stopped": 2, "approved": 1}


class Draw(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    size: Annotated[int, msgspec.Meta(ge=3, le=2000)] = 50
    passes: Annotated[int, msgspec.Meta(ge=1, le=2)] = 2


class Drawn(msgspec.Struct, frozen=True):
    traces: int
    out_of: int


class Unit(NamedTuple):
    """A trace, and what it is stratified by: from the most telling to the least."""

    review_id: str
    kind: str
    outcome: str
    length: str
    task: str


def draw(connection: sa.Connection, asked: Draw) -> Drawn:
    """Each draw covers the reviews since the last, so that no trace is stood for twice."""
    since = connection.scalar(sa.select(facts.c.drawn_to)) or ""
    newest_first = sa.select(reviews.c.id).where(reviews.c.id > since).order_by(reviews.c.id.desc())
    newest = connection.scalar(newest_first.limit(1)) or ""
    oldest = connection.scalar(newest_first.offset(_MOST_REVIEWS).limit(1)) or since
    units = _units(connection, oldest, newest)
    moved = connection.execute(sa.update(facts).filter_by(drawn_to=since).values(drawn_to=newest))
    if not (units and moved.rowcount):
        raise Conflict("No new traces have arrived since the last draw.")
    sample = stratified(units, asked.size, random.Random())
    random.shuffle(sample)  # So that whatever part of it gets done is a fair sample too.
    batch = new_id()
    rows = [
        item_row(unit.review_id, f"{batch}.{place:04}", stratum, weight, asked.passes)
        for place, (unit, stratum, weight) in enumerate(sample)
    ]
    connection.execute(sa.insert(items), rows)
    return Drawn(len(sample), len(units))


def item_row(
    review_id: str, place: str, stratum: str, weight: float, passes: int
) -> dict[str, Any]:
    row = {"review_id": review_id, "place": place, "stratum": stratum, "weight": weight}
    return row | {"passes": passes, "state": "open", "gold": False}


def stratified(
    units: Sequence[Unit], size: int, rng: random.Random
) -> list[tuple[Unit, str, float]]:
    """Each with its stratum, and how many traces it stands for."""
    for depth in (5, 4, 3, 2):  # As fine as leaves two places for each stratum.
        strata: dict[tuple[str, ...], list[Unit]] = defaultdict(list)
        for unit in units:
            strata[unit[1:depth]].append(unit)
        if len(strata) <= size // 2:
            break
    counts = dict.fromkeys(strata, 1)

    def claim(key: tuple[str, ...]) -> tuple[float, tuple[str, ...]]:
        return -len(strata[key]) * _OVERSAMPLING[key[0]] / (counts[key] + 0.5), key

    claims = sorted(claim(key) for key in strata if len(strata[key]) > 1)
    for _ in range(min(size, len(units)) - len(strata)):
        _, key = heapq.heappop(claims)
        counts[key] += 1
        if counts[key] < len(strata[key]):
            heapq.heappush(claims, claim(key))
    return [
        (unit, ", ".join(key), len(members) / counts[key])
        for key, members in strata.items()
        for unit in rng.sample(members, counts[key])
    ]


def _units(connection: sa.Connection, after: str, up_to: str) -> list[Unit]:
    c, judged = reviews.c, labels.alias()
    trace = sa.func.coalesce(c.session, c.retry_of, c.id)
    by_judge = (
        (judged.c.review_id == c.id) & (judged.c.candidate == 0) & (judged.c.source == "judge")
    )
    # The judge calls a rejected draft right, or an approved one wrong.
    is_doubtful = c.risk.between(*_DOUBTFUL_RISKS) | (judged.c.correct == c.first_rejected)
    queued = sa.select(trace).join(items, items.c.review_id == c.id).correlate(None)

    def any_of(condition: Any) -> sa.ColumnElement[int]:
        return sa.func.max(sa.case((condition, 1), else_=0))

    query = (
        sa.select(
            sa.func.max(c.id),
            any_of(is_doubtful),
            any_of(c.first_rejected),
            any_of(outcomes.c.passed) - any_of(~outcomes.c.passed),
            sa.func.count(),
            sa.func.min(c.tool),
        )
        .select_from(reviews.outerjoin(judged, by_judge))
        .outerjoin(outcomes, outcomes.c.session == c.session)
        .where(c.id > after, c.id <= up_to, c.decision.is_not(None), trace.not_in(queued))
        .where(c.duplicate_of.is_(None))
        .group_by(trace)
    )
    return [
        Unit(
            last,
            "uncertain" if doubtful else "stopped" if stopped else "approved",
            {1: "passed", -1: "failed", 0: "no outcome"}[passed],
            "long" if count >= _LONG else "short",
            tool,
        )
        for last, doubtful, stopped, passed, count, tool in connection.execute(query)
    ]
