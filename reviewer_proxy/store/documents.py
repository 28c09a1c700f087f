"""Reviews as the rows that the store keeps. Adding a field is safe; any other change migrates."""

from typing import Any

import msgspec

from reviewer_proxy.domain.calls import Call, Draft
from reviewer_proxy.domain.credentials import mask
from reviewer_proxy.domain.record import Review

_SUMMARY_LENGTH = 400


def review_row(review: Review) -> dict[str, Any]:
    fields, verdict = review_fields(review), review.verdict
    document, summary = msgspec.json.encode(fields), _summary(review)
    if mask(document) is not document:
        # Only these, since a session's id may well look like a secret.
        for name in ("drafts", "verdict", "verdicts"):
            fields[name] = msgspec.Raw(mask(msgspec.json.encode(fields[name])))
        document = msgspec.json.encode(fields)
        summary = _summary(read_review(document))
    return {
        "id": review.id,
        "session": review.session,
        "user": review.user,
        "retry_of": review.retry_of,
        "mode": review.mode,
        "decision": verdict and verdict.decision,
        "choice": review.choice,
        "first_rejected": review.first_rejected,
        "unchanged": review.unchanged,
        "tool": review.tool,
        "reviewer": verdict and verdict.reviewer,
        "risk": verdict and verdict.risk,
        "summary": summary,
        "document": document,
    }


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
    review = msgspec.convert(fields | {"drafts": ()}, Review, str_keys=True)
    return msgspec.structs.replace(review, drafts=drafts)


def _summary(review: Review) -> str:
    """What a list shows and a search reads: the first call's arguments, then the feedback."""
    call = review.first_call
    arguments = call.shown[:_SUMMARY_LENGTH].decode(errors="ignore") if call else ""
    said = [each.feedback for each in review.verdicts if each and each.feedback] or [
        review.question
    ]
    return f"{arguments}\n{said[0][:_SUMMARY_LENGTH]}"


def _call_fields(call: Call) -> dict[str, Any]:
    return {
        "name": call.name,
        "arguments": msgspec.Raw(call.shown),
        "method": call.method,
        "namespace": call.namespace,
        "variant": call.variant,
        "fault": call.fault,
    }


def _read_call(fields: dict[str, Any]) -> Call:
    if fields["fault"]:
        return Call.unreadable(fields["name"], fields["fault"], fields["method"])
    where = {name: fields.get(name, "") for name in ("method", "namespace", "variant")}
    return Call.of(fields["name"], fields["arguments"], **where)
