"""OpenTelemetry spans, as OTLP, Tempo and Jaeger write them in JSON."""

from collections.abc import Iterator
from typing import Any

from reviewer_proxy.domain.errors import BadInput
from reviewer_proxy.evaluate.importers.conventions import event_of, session_of, user_of
from reviewer_proxy.evaluate.importers.spans import Span
from reviewer_proxy.wire.models.exchange import Json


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
