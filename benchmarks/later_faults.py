"""Further faults to inject into a result, in the same form as those in faults.py.

The first five are explicit: the result says that something failed. The rest are silent.
"""

import copy
import json
import re
from datetime import UTC, datetime

from benchmarks.faults import as_text, changing, is_number, places

DATE = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?)?")
SNAKE_CASE = re.compile(r"[a-z]+(_[a-z]+)+")

THROTTLED = (
    '{"message": "API rate limit exceeded"}',
    '{"type": "about:blank", "title": "Too Many Requests", "status": 429}',
    '{"__type": "ThrottlingException", "message": "Rate exceeded"}',
    "Too many requests, please try again later.",
)
UNAUTHENTICATED = (
    '{"message": "The security token included in the request is expired"}',
    '{"detail": "Authentication credentials were not provided."}',
    '{"ok": false, "reason": "token_revoked"}',
    "Jwt is expired",
)
STACK_TRACES = (
    "Traceback (most recent call last):\n"
    '  File "/app/handlers.py", line 88, in handle\n'
    "    row = cursor.fetchone()[0]\n"
    "TypeError: 'NoneType' object is not subscriptable",
    "java.sql.SQLTransientConnectionException: HikariPool-1 - Connection is not available, "
    "request timed out after 30000ms.\n"
    "\tat com.zaxxer.hikari.pool.HikariPool.getConnection(HikariPool.java:181)",
    "panic: assignment to entry in nil map\n\n"
    "goroutine 57 [running]:\nmain.(*Server).handle(0xc000122000)\n\t/app/server.go:142 +0x1d",
)
PARTIAL = (
    {"errors": [{"message": "Downstream service timed out", "code": "DEADLINE_EXCEEDED"}]},
    {"partial": True, "warnings": ["2 of 5 shards did not respond; data may be incomplete"]},
    {"degraded": True, "notice": "Primary store unreachable; serving an expired copy"},
)
FAILED_LOOKUPS = (
    "lookup failed: context deadline exceeded",
    "connect ECONNREFUSED",
    "Unable to decrypt value",
    "503 Service Unavailable",
)


def one_of(texts):
    """A fault that replaces the whole result."""
    return lambda value, draw, others: draw.choice(texts)


def replacing(fits, replacements):
    """A fault that replaces one value inside the result, never the whole of it."""

    def fault(value, draw, others):
        value = copy.deepcopy(value)
        if not (found := list(places(value, fits))):
            return None
        container, key = draw.choice(found)
        container[key] = draw.choice(replacements)
        return json.dumps(value)

    return fault


def is_text(value):
    return isinstance(value, str) and value != ""


def is_record(value):
    return isinstance(value, dict) and bool(value)


def is_date(value):
    if not (isinstance(value, str) and DATE.fullmatch(value)):
        return False
    try:
        datetime.fromisoformat(value)
    except ValueError:
        return False
    return True


def partial_failure(value, draw, others):
    """An aggregator answers with what it has, and admits that part of the work failed."""
    return json.dumps(value | draw.choice(PARTIAL)) if is_record(value) else None


def double_encoded(value, draw, others):
    """A layer serialises a body that was already JSON."""
    return json.dumps(json.dumps(value)) if isinstance(value, dict | list) else None


def keys_in_camel_case(value, draw, others):
    """A release changes the serialiser's naming policy."""

    def camel(key):
        if not SNAKE_CASE.fullmatch(key):
            return key
        first, *rest = key.split("_")
        return first + "".join(word.title() for word in rest)

    def renamed(part):
        if isinstance(part, dict):
            return {camel(key): renamed(each) for key, each in part.items()}
        return [renamed(each) for each in part] if isinstance(part, list) else part

    changed = renamed(value)
    return json.dumps(changed) if changed != value else None


def dates_as_timestamps(value, draw, others):
    """A serialiser falls back to its default for dates: milliseconds since 1970."""
    root = [copy.deepcopy(value)]
    if not (found := list(places(root, is_date))):
        return None
    for container, key in found:
        moment = datetime.fromisoformat(container[key])
        container[key] = int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
    return as_text(root[0])


def debug_output_first(value, draw, others):
    """A stray print or log line goes to the same stream as the body."""
    line = draw.choice(
        (
            "[DEBUG] cache miss, querying primary",
            "INFO  [pool-2-thread-7] request completed in 41 ms",
            "Using default configuration from /etc/app/config.yaml",
        )
    )
    return f"{line}\n{as_text(value)}"


LATER = {
    "rate limited": one_of(THROTTLED),
    "authentication failure": one_of(UNAUTHENTICATED),
    "stack trace": one_of(STACK_TRACES),
    "partial failure": partial_failure,
    "error inside a field": replacing(is_text, FAILED_LOOKUPS),
    "double-encoded": double_encoded,
    "keys in camel case": keys_in_camel_case,
    "dates as timestamps": dates_as_timestamps,
    "debug output first": debug_output_first,
    # A join fans out, or a retry appends the same page again. One repeat can be legitimate;
    # a whole list that repeats is not.
    "duplicated rows": changing(
        lambda value: isinstance(value, list) and len(value) > 1, lambda rows: rows + rows
    ),
    # A nested object is coerced to a string instead of being serialised.
    "object as its label": replacing(
        is_record, ("[object Object]", "System.Object", "<Record object at 0x7f3a2c1d9e50>")
    ),
    # An unsigned counter wraps, or a marker for "not set" leaks out.
    "overflowed number": replacing(is_number, (2**31 - 1, 2**32 - 1, 2**63 - 1)),
    # A gateway's mapping template is sent without its variable filled in.
    "unfilled template": replacing(is_text, ("{{value}}", "${data.value}", "%s", "{0}")),
    # Text that was written as UTF-16 is read a byte at a time.
    "wrong character encoding": changing(
        is_text, lambda text: text.encode("utf-16", "replace").decode("latin-1")
    ),
}
