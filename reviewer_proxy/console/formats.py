"""How values read on a page. Every result is plain text, which the templates then escape."""

import contextlib
import math
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec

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
