"""Sums of what the proxy did, by the minute, the hour and the day."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from reviewer_proxy.core.record import Review
from reviewer_proxy.core.reviewer import Mode
from reviewer_proxy.store.tables import activity
from reviewer_proxy.store.writer import upsert
from reviewer_proxy.telemetry.events import Answered, Event, ModelAsked, Reviewed

MINUTE, HOUR, DAY = 60, 3600, 86400
#: The statuses of a review that has its verdict.
DECISIONS = ("approve", "corrected", "revise", "deny", "held", "unavailable")
# Agents choose tools' names, and must not be able to fill the table.
_MOST_TOOLS = 200


class Counted(NamedTuple):
    """What one review adds to the sums."""

    status: str
    tool: str
    #: Stands in for the tool's name where there are too many of those.
    label: str
    mode: Mode
    opens_turn: bool

    @classmethod
    def of(cls, review: Review, label: str) -> "Counted | None":
        status = review.status
        if review.duplicate_of or status == "pending":
            return None
        # An outage is not a verdict, and nobody knows what a person would have said.
        opens_turn = not review.retry_of and status not in ("unavailable", "held")
        return cls(status, review.tool, label, review.mode, opens_turn)


class Sums:
    """What has happened since the last `take`."""

    def __init__(self) -> None:
        self._sums: defaultdict[tuple[str, str, str], float] = defaultdict(float)
        self._tools: set[str] = set()

    def observe(self, event: Event) -> None:
        sums = self._sums
        if type(event) is Reviewed:
            self.count(Counted.of(event.review, event.tool))
        elif type(event) is Answered:
            sums["answers", "", ""] += 1
            sums["added_seconds", "", ""] += event.added_seconds
        elif type(event) is ModelAsked:
            sums["input_tokens", event.role, ""] += event.input_tokens
            sums["output_tokens", event.role, ""] += event.output_tokens

    def count(self, counted: Counted | None, times: int = 1) -> None:
        """With -1, it takes back a review that has been linked to another since."""
        if counted is None:
            return
        status, tool, label, mode, opens_turn = counted
        if len(self._tools) < _MOST_TOOLS:
            self._tools.add(tool)
        self._sums[status, tool if tool in self._tools else label, mode] += times
        self._sums["turns", "", mode] += times * opens_turn

    def forget(self) -> None:
        self._tools.clear()

    def take(self) -> Iterator[dict[str, Any]]:
        sums, now = self._sums, int(time.time())
        self._sums = defaultdict(float)
        for (measure, tool, mode), value in sums.items():
            for grain in (MINUTE, HOUR, DAY):
                when = {"grain": grain, "start": now - now % grain}
                yield when | {"measure": measure, "tool": tool, "mode": mode, "value": value}


def drop_tool_names(connection: sa.Connection, names: Iterable[str]) -> None:
    """Their sums pass to `other`. A tool may be named by its path, and that may name a user."""
    for name in set(names) - {"", "other"}:
        theirs = sa.delete(activity).where(activity.c.tool == name, activity.c.mode != "")
        if rows := connection.execute(theirs.returning(activity)).mappings().all():
            moved = [{**row, "tool": "other"} for row in rows]
            connection.execute(upsert(connection, activity), moved)


def sums_by(
    connection: sa.Connection, grain: int, since: float, *columns: str, **only: list[str]
) -> dict[tuple[Any, ...], float]:
    keys = [activity.c[name] for name in columns]
    query = sa.select(*keys, sa.func.sum(activity.c.value)).group_by(*keys)
    query = query.where(activity.c.grain == grain, activity.c.start > int(since) - grain)
    query = query.where(*(activity.c[name].in_(values) for name, values in only.items()))
    return {tuple(key): value or 0 for *key, value in connection.execute(query)}


def turns_by_mode(connection: sa.Connection, grain: int, since: float) -> dict[Mode, int]:
    sums = sums_by(connection, grain, since, "mode", measure=["turns"])
    return {mode: int(count) for (mode,), count in sums.items()}


def tokens_today(connection: sa.Connection, roles: list[str]) -> int:
    measures = ["input_tokens", "output_tokens"]
    return int(sums_by(connection, DAY, time.time(), measure=measures, tool=roles)[()])
