"""Reviews as the rows that the store keeps. Adding a field is safe; any other change migrates."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import msgspec

from reviewer_proxy.domain.calls import Call, Draft
from reviewer_proxy.domain.credentials import mask, may_hold_secrets
from reviewer_proxy.domain.record import Review

_SUMMARY_LENGTH = 400
_Arguments = Callable[[Call], bytes]
_EXACT, _SHOWN = attrgetter("exact"), attrgetter("shown")


def review_row(review: Review) -> dict[str, Any]:
    # One look at the whole, since nearly all have nothing to hide.
    document = msgspec.json.encode(review_fields(review, _EXACT))
    ruling, legible = review.listed_verdict, review
    if may_hold_secrets(document) or any(c.secrets for d in review.drafts for c in d.calls):
        document = _without_secrets(review)
        legible = read_review(document)
    return {
        "id": review.id,
        "session": review.session,
        "user": review.user,
        "retry_of": review.retry_of,
        "duplicate_of": review.duplicate_of,
        "lone": review.is_lone,
        "mode": review.mode,
        "decision": ruling and ruling.decision,
        "choice": review.choice,
        "first_rejected": review.first_rejected,
        "unchanged": review.unchanged,
        "tool": review.tool,
        "reviewer": ruling and ruling.reviewer,
        "risk": ruling and ruling.risk,
        "summary": _summary(legible),
        "document": document,
    }


def review_fields(review: Review, arguments: _Arguments = _SHOWN) -> dict[str, Any]:
    fields = msgspec.structs.asdict(review)
    fields["drafts"] = [
        {"content": draft.content, "calls": [_call_fields(call, arguments) for call in draft.calls]}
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


def _without_secrets(review: Review) -> bytes:
    fields = review_fields(review)
    for name in ("drafts", "verdict", "verdicts"):  # A session's id may well look like a secret.
        fields[name] = msgspec.Raw(mask(msgspec.json.encode(fields[name])))
    return msgspec.json.encode(fields)


def _summary(review: Review) -> str:
    """What a list shows and a search reads: the first call's arguments, then the feedback."""
    call = review.first_call
    arguments = call.exact[:_SUMMARY_LENGTH].decode(errors="ignore") if call else ""
    said = [each.feedback for each in review.verdicts if each and each.feedback] or [
        review.question
    ]
    return f"{arguments}\n{said[0][:_SUMMARY_LENGTH]}"


def _call_fields(call: Call, arguments: _Arguments) -> dict[str, Any]:
    return {
        "name": call.name,
        "arguments": msgspec.Raw(arguments(call)),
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
