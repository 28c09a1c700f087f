"""Reviews as the rows that the store keeps. Adding a field is safe; any other change migrates."""

from typing import Any

import msgspec

from reviewer_proxy.domain.calls import Call, Draft
from reviewer_proxy.domain.credentials import mask
from reviewer_proxy.domain.record import Review

_SUMMARY_BYTES = 400


def review_row(review: Review) -> dict[str, Any]:
    fields, verdict = review_fields(review), review.verdict
    # Only these, since a session's id may well look like a secret.
    for name in ("drafts", "verdict", "verdicts") if _has_feedback(review) else ("drafts",):
        fields[name] = msgspec.Raw(mask(msgspec.json.encode(fields[name])))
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
        "summary": _summary(review),
        "document": msgspec.json.encode(fields),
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


def _has_feedback(review: Review) -> bool:
    return any(verdict and verdict.feedback for verdict in review.verdicts)


def _summary(review: Review) -> str:
    """What a list shows and a search reads: the first call's arguments, then the feedback."""
    call = review.first_call
    said = next((each.feedback for each in review.verdicts if each and each.feedback), "")
    parts = (call.shown if call else b"", (said or review.question).encode())
    # Cut after masking, since half a secret has lost its look.
    starts = (mask(part[: 4 * _SUMMARY_BYTES])[:_SUMMARY_BYTES] for part in parts if part)
    return b"\n".join(starts).decode(errors="ignore")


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
