"""What follows a request to the models, the log and its record: its W3C trace, and its key."""

import re
from collections.abc import Mapping
from contextvars import ContextVar

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_current: ContextVar[str] = ContextVar("traceparent", default="")
_key_name: ContextVar[str] = ContextVar("key name", default="")


def follow(headers: Mapping[str, str], key_name: str) -> None:
    _key_name.set(key_name)
    if (given := headers.get("traceparent")) and _TRACEPARENT.fullmatch(given):
        _current.set(given)


def trace_headers() -> dict[str, str]:
    return {"traceparent": given} if (given := _current.get()) else {}


def trace_id() -> str:
    return _current.get()[3:35]


def key_name() -> str:
    return _key_name.get()
