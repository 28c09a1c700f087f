"""How values and charts read on a page. All is plain text, which the templates then escape."""

import contextlib
import math
import re
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from reviewer_proxy.admin.queries.overview import Overview, Point
from reviewer_proxy.store.activity import DAY

# Characters that show nothing, or turn text round, could mislead whoever approves a call.
_UNSEEN = re.compile(
    "[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u061c\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff"
    "\U000e0000-\U000e007f]"
)
_NOTHING = "\u2013"


def pretty(text: bytes | str, most: int | None = None) -> str:
    """Indented, where it is JSON."""
    if most is None or len(text) <= 4 * most:
        with contextlib.suppress(ValueError, RecursionError):
            text = msgspec.json.format(text, indent=2)
    return clip(text.decode(errors="replace") if isinstance(text, bytes) else text, most)


def clip(text: str, most: int | None = None) -> str:
    rest = f"\u2026 and {len(text) - most:,} more characters" if most and len(text) > most else ""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text[:most]) + rest


def percent(share: float | None) -> str:
    return _NOTHING if share is None else f"{100 * share:.{0 if share in (0, 1) else 1}f}%"


def number(value: float | None, places: int = 0, sign: str = "") -> str:
    if value is None:
        return _NOTHING
    return "\u221e" if math.isinf(value) else f"{value:{sign},.{places}f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return _NOTHING
    units = ((120, 60, "min"), (1, 1, "s"), (0, 0.001, "ms"))
    size, unit = next((size, unit) for least, size, unit in units if max(seconds, 0) >= least)
    return f"{max(seconds, 0) / size:,.{1 if seconds / size < 10 else 0}f} {unit}"


def moment(seconds: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(form)


def left(until: float) -> float:
    return until - time.time()


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each for each in (pretty, clip, percent, number, duration, moment, left)
}


class Bar(NamedTuple):
    """In a box as wide as there are points, and 100 high."""

    x: int
    y: float
    height: float
    series: str
    title: str


class Chart(NamedTuple):
    title: str
    series: list[str]
    bars: list[Bar]
    width: int
    #: The labels of the axes, from the top and from the left.
    marks: list[str]
    times: list[str]


def charts(overview: Overview) -> list[Chart]:
    def tokens(point: Point) -> dict[str, float]:
        return {"input": point.input_tokens, "output": point.output_tokens}

    return [
        _chart("Decisions", overview, lambda point: point.decisions, number),
        _chart(
            "Added latency", overview, lambda point: {"mean": point.added_seconds or 0}, duration
        ),
        _chart("Tokens", overview, tokens, number),
    ]


def _chart(
    title: str,
    overview: Overview,
    read: Callable[[Point], Mapping[str, float]],
    say: Callable[[float], str],
) -> Chart:
    points = overview.points
    form = "%d %b" if overview.seconds_per_point >= DAY else "%d %b %H:%M"
    top, bars = _round_up(max(sum(read(point).values()) for point in points)), []
    for x, point in enumerate(points):
        y = 100.0
        for series, value in read(point).items():
            if value:
                y -= (height := 100 * value / top)
                about = f"{moment(point.start, form)}: {say(value)} {series}"
                bars.append(Bar(x, round(y, 2), round(height, 2), series, about))
    times = [moment(points[at].start, form) for at in (0, -1)]
    return Chart(title, [*read(points[0])], bars, len(points), [say(top), say(top / 2), "0"], times)


def _round_up(value: float) -> float:
    """To a number whose half is round too."""
    scale = 10.0 ** math.floor(math.log10(value or 1))
    steps = (2, 4, 6, 8, 10) if scale == 1 else (1.2, 1.6, 2, 3, 4, 6, 8, 10)
    return next(step * scale for step in steps if step * scale >= value)
