"""Lays out the overview's bar charts, which the template draws as SVG."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from reviewer_proxy.console.formats import duration, moment, number
from reviewer_proxy.oversight.overview import Overview, Point
from reviewer_proxy.store.activity import DAY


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
