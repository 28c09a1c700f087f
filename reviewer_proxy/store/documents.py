"""Reviews as the JSON that the store keeps. Adding a field is safe; any other change migrates."""

from typing import Any

import msgspec

from reviewer_proxy.domain.calls import Call, Draft
from reviewer_proxy.domain.record import Review


def review_fields(review: Review) -> dict[str, Any]:
    fields = msgspec.structs.asdict(review)
    fields["drafts"] = [
        {"content": draft.content, "calls": [_call_fields(call) for call in draft.calls]}
        for draft in review.drafts
    ]
    return fields


def read_review(document: bytes) -> Review:
    fields = msgspec.json.decode(document)
    drafts = tuple(
        Draft(tuple(map(_read_call, draft["calls"])), draft["content"])
        for draft in fields["drafts"]
    )
    return msgspec.structs.replace(msgspec.convert(fields | {"drafts": ()}, Review), drafts=drafts)


def _call_fields(call: Call) -> dict[str, Any]:
    return {
        "name": call.name,
        "arguments": msgspec.Raw(call.shown),
        "method": call.method,
        "namespace": call.namespace,
        "fault": call.fault,
    }


def _read_call(fields: dict[str, Any]) -> Call:
    if fields["fault"]:
        return Call.unreadable(fields["name"], fields["fault"], fields["method"])
    where = {name: fields[name] for name in ("method", "namespace")}
    return Call.of(fields["name"], fields["arguments"], **where)
