"""The metrics, the plots and the table of tools, for a stretch of time."""

import math
import time
from collections import defaultdict
from itertools import chain
from typing import Literal, get_args

import msgspec
import sqlalchemy as sa

from reviewer_proxy.core.metrics import QualityMetrics, Report, quality_metrics, report
from reviewer_proxy.core.record import Source, first_id_at
from reviewer_proxy.core.reviewer import Mode
from reviewer_proxy.store.activity import DAY, DECISIONS, HOUR, MINUTE, sums_by, turns_by_mode
from reviewer_proxy.store.reports import read_tallies
from reviewer_proxy.store.tables import activity, labels

Window = Literal["hour", "day", "week", "month", "all"]

_MOST_POINTS = 120


#: How many seconds each looks back, and the grain of the sums that it reads.
_SPANS: dict[Window, tuple[float, int]] = {
    "hour": (HOUR, MINUTE),
    "day": (DAY, HOUR),
    "week": (7 * DAY, HOUR),
    "month": (30 * DAY, DAY),
    "all": (math.inf, DAY),
}


class Scope(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    #: By default, the shortest that holds all the records.
    window: Window | None = None
    #: By default, the first that has labels.
    source: Source | None = None


class Point(msgspec.Struct, frozen=True):
    start: int
    decisions: dict[str, int]
    #: The mean wait that the proxy added.
    added_seconds: float | None
    input_tokens: int
    output_tokens: int


class ToolRow(msgspec.Struct, frozen=True):
    tool: str
    mode: Mode
    decisions: dict[str, int]
    figures: QualityMetrics


class Overview(msgspec.Struct, frozen=True):
    window: Window
    source: Source
    #: The sources that have labels in the window.
    sources: list[Source]
    #: One for each mode that had traffic.
    reports: list[Report]
    seconds_per_point: int
    points: list[Point]
    tools: list[ToolRow]


def overview(connection: sa.Connection, scope: Scope) -> Overview:
    now = time.time()
    age = now - _first_activity(connection, now)
    window = scope.window or next(name for name, (span, _) in _SPANS.items() if age <= span)
    seconds, grain = _SPANS[window]
    since = 0 if window == "all" else (now - seconds) // grain * grain
    sources = [each for each in get_args(Source) if _has_labels(connection, each, since)]
    source = scope.source or next((each for each in sources if each != "outcome"), "human")

    tallies = read_tallies(connection, [source], since)
    reports = [
        report(source, mode, chain(*tallies[source, mode].values()), turns)
        for mode, turns in sorted(turns_by_mode(connection, grain, since).items())
    ]
    counts: dict[tuple[str, Mode], dict[str, int]] = defaultdict(
        lambda: dict.fromkeys(DECISIONS, 0)
    )
    sums = sums_by(connection, grain, since, "measure", "tool", "mode", measure=list(DECISIONS))
    for (decision, tool, mode), count in sums.items():
        if count > 0:
            counts[tool, mode][decision] = int(count)
    has_rates = source != "outcome"
    tools = [
        ToolRow(tool, mode, decisions, quality_metrics(tallies[source, mode][tool] * has_rates))
        for (tool, mode), decisions in sorted(counts.items(), key=lambda e: -sum(e[1].values()))
    ]
    step, points = _points(connection, grain, since or now - age, now)
    return Overview(window, source, sources, reports, step, points, tools)


def _first_activity(connection: sa.Connection, now: float) -> float:
    """As exactly as the finer sums, which are not kept for long, can tell."""
    first, coarser = now, math.inf
    for grain in (DAY, HOUR, MINUTE):
        start = connection.scalar(sa.select(sa.func.min(activity.c.start)).filter_by(grain=grain))
        if start is None or start >= first + coarser:
            break
        first, coarser = start, grain
    return first


def _has_labels(connection: sa.Connection, source: Source, since: float) -> bool:
    recent = labels.c.review_id >= first_id_at(since)
    query = sa.select(labels.c.review_id).filter_by(source=source, candidate=0).where(recent)
    return connection.scalar(query.limit(1)) is not None


def _points(
    connection: sa.Connection, grain: int, since: float, now: float
) -> tuple[int, list[Point]]:
    first = int(since // grain * grain)
    step = grain * max(1, math.ceil((now - first) / grain / _MOST_POINTS))
    sums = {start: defaultdict[str, float](float) for start in range(first, int(now) + 1, step)}
    for (start, measure), value in sums_by(connection, grain, first, "start", "measure").items():
        if start <= now:
            sums[start - (start - first) % step][measure] += value
    return step, [
        Point(
            start,
            {decision: max(0, int(each[decision])) for decision in DECISIONS},
            each["added_seconds"] / each["answers"] if each["answers"] else None,
            int(each["input_tokens"]),
            int(each["output_tokens"]),
        )
        for start, each in sums.items()
    ]
