"""The agent's W3C trace context, which follows its request to the models and into the log."""

import re
from collections.abc import Mapping
from contextvars import ContextVar

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_current: ContextVar[str] = ContextVar("traceparent", default="")


def follow(headers: Mapping[str, str]) -> None:
    if (given := headers.get("traceparent")) and _TRACEPARENT.fullmatch(given):
        _current.set(given)


def trace_headers() -> dict[str, str]:
    return {"traceparent": given} if (given := _current.get()) else {}
