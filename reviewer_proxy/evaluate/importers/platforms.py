"""Spans as Langfuse, OTLP, Tempo and Jaeger write them in JSON."""

import re
from collections.abc import Iterator
from typing import Any

from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.evaluate.importers.conventions import (
    agent_run,
    event_of,
    exchange,
    session_of,
    tool_run,
    user_of,
)
from reviewer_proxy.evaluate.importers.messages import unpacked
from reviewer_proxy.evaluate.importers.spans import Scores, Span
from reviewer_proxy.protocols.llm.exchange import Json

# Under any other name, such as `toxicity`, true may as well be bad news.
_MEANS_PASSED = re.compile(r"pass(ed)?|success|correct(ness)?|(user.?)?feedback", re.IGNORECASE)


def read_trace(trace: Json) -> Span:
    """Who the trace belongs to and how it was scored, as a span that precedes the others."""
    # The traces API may list scores by id only.
    scores = [score for score in trace.get("scores") or () if isinstance(score, dict)]
    verdicts = [
        bool(score["value"])
        for score in scores
        if score.get("dataType") == "BOOLEAN" and _MEANS_PASSED.fullmatch(score["name"])
    ]
    comments = [f"{score['name']}: {score['comment']}" for score in scores if score.get("comment")]
    event = Scores(all(verdicts) if verdicts else None, sorted(comments))
    return Span(trace["id"], "", None, "", _get(trace, "user_id"), _get(trace, "session_id"), event)


def is_observation(record: Json) -> bool:
    return bool("type" in record and _get(record, "trace_id") and _get(record, "start_time"))


def read_observation(row: Json) -> Span:
    keys = ("trace_id", "id", "parent_observation_id", "start_time", "user_id", "session_id")
    span = Span(*(_get(row, key) for key in keys))
    metadata = unpacked(row.get("metadata"))
    attributes = unpacked(metadata.get("attributes") or {}) if isinstance(metadata, dict) else {}
    if row["type"] == "GENERATION" and row.get("input"):
        span.event = exchange(attributes, row["input"], row.get("output"))
    elif row["type"] == "TOOL":
        failed = row.get("level") == "ERROR"
        output = unpacked(row.get("output"))
        if failed and not output:
            output = _get(row, "status_message")
        span.event = tool_run(attributes, row.get("name"), output, failed=failed)
    elif row["type"] == "AGENT":
        span.event = agent_run(attributes)
    return span


def _get(row: Json, key: str) -> Any:
    """Exports to blob storage spell keys in snake case, and the UI and the API in camel case."""
    first, *rest = key.split("_")
    return row.get(key) or row.get(first + "".join(map(str.title, rest))) or None


def otlp_spans(batch: Json) -> Iterator[Json]:
    for scope in batch.get("scopeSpans") or batch.get("instrumentationLibrarySpans") or ():
        yield from scope.get("spans") or ()


def read_otlp(span: Json) -> Span:
    attributes = _pairs(span.get("attributes"))
    failed = (span.get("status") or {}).get("code") in (2, "STATUS_CODE_ERROR")
    ids = span["traceId"], span["spanId"], span.get("parentSpanId")
    return _span(*ids, _time(span, "startTimeUnixNano"), attributes, failed)


def read_jaeger(span: Json) -> Span:
    attributes = {tag["key"]: tag.get("value") for tag in span.get("tags") or ()}
    parent = next((each["spanID"] for each in span.get("references") or ()), None)
    ids = span["traceID"], span["spanID"], parent
    return _span(*ids, _time(span, "startTime") * 1000, attributes, attributes.get("error") is True)


def _span(
    trace: str, name: str, parent: str | None, nanoseconds: int, attributes: Json, failed: bool
) -> Span:
    user, session = user_of(attributes), session_of(attributes)
    event = event_of(attributes, failed=failed)
    return Span(trace, name, parent, f"{nanoseconds:020}", user, session, event)


def _time(span: Json, key: str) -> int:
    try:
        return int(span[key])
    except (TypeError, ValueError):
        raise BadInput(f"`{key}` is not a number") from None


def _pairs(pairs: list[Json] | None) -> Json:
    return {pair["key"]: _value(pair.get("value") or {}) for pair in pairs or ()}


def _value(tagged: Json) -> Any:
    if "arrayValue" in tagged:
        return list(map(_value, tagged["arrayValue"].get("values", ())))
    if "kvlistValue" in tagged:
        return _pairs(tagged["kvlistValue"].get("values"))
    if "intValue" in tagged:
        return int(tagged["intValue"])
    return next(iter(tagged.values()), None)
