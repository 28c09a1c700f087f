"""Reviews as the rows that the store keeps. Adding a field is safe; any other change migrates."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import msgspec

from reviewer_proxy.core.calls import Call, Draft, calls_in
from reviewer_proxy.core.record import Review
from reviewer_proxy.core.secrets.marks import Marks
from reviewer_proxy.core.secrets.masker import Masker
from reviewer_proxy.core.secrets.placeholders import PLACEHOLDER, REDACTED
from reviewer_proxy.core.secrets.text import may_hold_secrets
from reviewer_proxy.store.masking import Masking

_SUMMARY_LENGTH = 400
_Arguments = Callable[[Call], bytes]
_EXACT, _SHOWN = attrgetter("exact"), attrgetter("shown")


def review_row(review: Review, masking: Masking) -> dict[str, Any]:
    # One look at the whole, since nearly all have nothing to hide.
    document = msgspec.json.encode(review_fields(review, _EXACT))
    listed, legible = review.listed_verdict, review
    is_marked = any(call.is_marked_secret for call in calls_in(review.drafts))
    if masking.recall(document) or is_marked or may_hold_secrets(document):
        masker = masking.masker
        document = masker.throughout(lambda: _without_secrets(review, masker))
        legible = read_review(document)
    return {
        "id": review.id,
        "session": review.session,
        "user": review.user,
        "retry_of": review.retry_of,
        "duplicate_of": review.duplicate_of,
        "lone": review.is_lone,
        "mode": review.mode,
        "decision": listed and listed.decision,
        "choice": review.choice,
        "first_rejected": review.first_rejected,
        "unchanged": review.unchanged,
        "tool": review.tool,
        "reviewer": listed and listed.reviewer,
        "risk": listed and listed.risk,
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


def _without_secrets(review: Review, masker: Masker) -> bytes:
    fields = review_fields(review, _EXACT)
    for draft, stored in zip(review.drafts, fields["drafts"], strict=True):
        stored["content"] = masker.value(draft.content)
        for call, each in zip(draft.calls, stored["calls"], strict=True):
            each |= {"name": masker.text(call.name, "call"), "fault": masker.text(call.fault)}
            each["arguments"] = call.masked(masker)
            if call.marks.visible or call.marks.names:  # So that no page masks what was kept.
                each |= {"visible": sorted(call.marks.visible), "names": sorted(call.marks.names)}
    # Not all of it: a session's id may well look like a secret.
    for name in ("verdict", "verdicts", "question", "receipts"):
        fields[name] = masker.value(msgspec.to_builtins(fields[name], str_keys=True))
    return msgspec.json.encode(fields)


def _summary(review: Review) -> str:
    """What a list shows and a search reads: the first call's arguments, then the feedback."""
    call = review.first_call
    arguments = call.exact[:_SUMMARY_LENGTH].decode(errors="ignore") if call else ""
    said = next((v.feedback for v in review.verdicts if v and v.feedback), review.question)
    return PLACEHOLDER.sub(REDACTED, f"{arguments}\n{said[:_SUMMARY_LENGTH]}")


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
    marks = Marks(visible=set(fields.get("visible", ())), names=set(fields.get("names", ())))
    return Call.of(fields["name"], fields["arguments"], marks=marks, is_stored=True, **where)
