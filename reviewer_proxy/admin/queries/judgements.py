"""A person's say on one draft: a label, an answer to a held call, or leave for a blocked one."""

import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from reviewer_proxy.core.approvals import ApprovalRequest, AuditEntry, Run
from reviewer_proxy.core.calls import Draft
from reviewer_proxy.core.errors import BadInput, Conflict, NotFound
from reviewer_proxy.core.record import CLIENT_RUNS, Label, Review, new_id
from reviewer_proxy.core.secrets.masker import mask_text
from reviewer_proxy.core.verdict import PERSON
from reviewer_proxy.store import approvals, decisions, links, tables
from reviewer_proxy.store.reading import Record, labels_of, record_of, records_named

_JUST_NOW_SECONDS = 15
_OVERTAKEN = "Somebody else has just decided this call. Reload the page to see how."


class LastDecision(NamedTuple):
    """An entry of the audit log and, where it is about a call, how that call stands now."""

    entry: AuditEntry
    draft: Draft | None = None
    request: ApprovalRequest | None = None


def candidate_of(review: Review, given: int | None) -> int:
    count = len(review.drafts)
    candidate = 0 if given is None and count == 1 else given
    if candidate is None or not 0 <= candidate < count:
        raise BadInput(f"this review has {count} candidates; give an index in `candidate`")
    return candidate


def put_label(connection: sa.Connection, label: Label, weight: float | None = None) -> Label:
    """With no weight given, a draft that was drawn as a sample keeps the one that it has."""
    same = (label.candidate, label.source)
    earlier = [
        e.weight for e in labels_of(connection, label.review_id) if (e.candidate, e.source) == same
    ]
    label = replace(label, weight=weight or next(iter(earlier), 1.0))
    decisions.put_label(connection, label)
    return label


def link(
    connection: sa.Connection, review_id: str, rejected_id: str | None, author: str
) -> tuple[Review, Review]:
    """Returns the review as it was, and as it is now."""
    review, turn, unchanged = record_of(connection, review_id).review, None, False
    if rejected_id:
        rejected = record_of(connection, rejected_id).review
        if not rejected.may_be_retried_by(review):
            raise BadInput("`retry_of` must name an earlier review whose call was blocked")
        turn, first = rejected.turn, record_of(connection, rejected.turn).review.drafts[0]
        chosen = None if review.choice is None else review.drafts[review.choice]
        unchanged = chosen is not None and chosen.fingerprint == first.fingerprint
    links.set_links(connection, review_id, retry_of=turn, unchanged=unchanged)
    decisions.add_audit_entry(connection, author, "linked" if turn else "unlinked", review_id)
    return review, replace(review, retry_of=turn, unchanged=unchanged)


def requests_of(connection: sa.Connection, review: Review) -> dict[int, list[ApprovalRequest]]:
    """By candidate, the oldest first: its own, and those for the same call up to one that ran."""
    found: dict[int, dict[str, ApprovalRequest]] = {}
    for own in approvals.find(connection, tables.approvals.c.review_id == review.id):
        found.setdefault(own.candidate, {})[own.id] = own
    for candidate, digest in enumerate(review.seals):
        for each in approvals.since(connection, digest, review.arrived_at) if digest else ():
            found.setdefault(candidate, {})[each.id] = each
            if each.state == "approved" and each.used_by:
                break
    return {
        candidate: _with_runs(connection, sorted(some.values(), key=lambda each: each.id))
        for candidate, some in found.items()
    }


def last_answer(connection: sa.Connection, request: ApprovalRequest) -> ApprovalRequest | None:
    """The last decision on the very same call, which whoever is asked again should know of."""
    c = tables.approvals.c
    decided = c.digest == request.digest, c.state != "waiting"
    return next(iter(_with_runs(connection, approvals.find(connection, *decided)[-1:])), None)


def answer_hold(
    connection: sa.Connection, review_id: str, approve: bool, author: str, note: str, seconds: float
) -> ApprovalRequest:
    """`seconds` is how long the answer waits for an agent that is no longer connected."""
    held = [each for each in _requests(connection, review_id) if each.question]
    if not held:
        raise NotFound("No call was held under that id.")
    request = next((each for each in held if each.review_id == review_id), held[0])
    if request.state != "waiting":
        raise Conflict(_ending(request))
    state = "approved" if approve else "denied"
    said = {"state": state, "author": author, "note": mask_text(note)}
    request = _change(connection, request, until=time.time() + seconds, **said)
    label = Label(request.review_id, request.candidate, "human", approve, 1, note, author)
    put_label(connection, label)
    decisions.add_audit_entry(connection, author, state, request.review_id)
    return request


def allow(
    connection: sa.Connection,
    review_id: str,
    given: int | None,
    seconds: float,
    author: str,
    seen: str | None,
) -> ApprovalRequest:
    """`seen` is the `version` that was on the person's screen, where there was one."""
    review = record_of(connection, review_id).review
    candidate = candidate_of(review, given)
    digest = dict(enumerate(review.seals)).get(candidate)
    requests = requests_of(connection, review).get(candidate, [])
    last = requests[-1] if requests else None
    if last and (last.may_have_run or seen not in (None, version(last))):
        raise Conflict(_ending(last))
    if not digest or candidate == review.choice:
        raise Conflict("Only a call that was blocked, and that could be read, can be allowed.")

    # A call that only lacked an answer must still pass the checks and the rules when it returns.
    verdict = review.verdicts[candidate] if review.verdict else None
    overrides = verdict is not None and (verdict.rejects or verdict.reviewer != PERSON)
    terms: dict[str, Any] = {"state": "approved", "author": author, "until": time.time() + seconds}
    if last and last.ended_at is None:
        request = _change(connection, last, overrides=overrides or last.overrides, **terms)
    else:
        terms |= {"digest": digest, "review_id": review_id, "candidate": candidate}
        request = ApprovalRequest(id=new_id(), overrides=overrides, **terms)
        if not approvals.add(connection, request):
            raise Conflict(_OVERTAKEN)
        if requests_of(connection, review)[candidate][:-1] != requests:  # One ran meanwhile.
            raise Conflict(_OVERTAKEN)
    put_label(connection, Label(review_id, candidate, "human", True, 1, "allowed", author))
    decisions.add_audit_entry(connection, author, "allowed", review_id)
    return request


def revoke(connection: sa.Connection, review_id: str, author: str) -> ApprovalRequest:
    """Takes back an approval that no call has used, and the label that came with it."""
    requests = _requests(connection, review_id)
    if not requests:
        raise NotFound("No call was approved under that id.")
    request = next((each for each in requests if each.can_release), requests[-1])
    if request.may_have_run:
        raise Conflict("It is too late to revoke this approval: the call has been released.")
    if not request.can_release:
        raise Conflict(_ending(request))
    for labelled in sorted({review_id, request.review_id}):
        decisions.withdraw_approval_label(connection, labelled, request.candidate, request.author)
    decisions.add_audit_entry(connection, author, "revoked", review_id)
    return _change(connection, request, state="revoked", author=author, ended_at=time.time())


def last_decision(connection: sa.Connection, author: str) -> LastDecision | None:
    entry = next(iter(decisions.audit_entries(connection, "", 1, author)), None)
    if entry is None or entry.created_at < time.time() - _JUST_NOW_SECONDS:
        return None
    if entry.action not in ("approved", "denied", "allowed", "revoked"):
        return LastDecision(entry)
    for record in records_named(connection, [entry.subject]):
        for candidate, requests in requests_of(connection, record.review).items():
            return LastDecision(entry, record.review.drafts[candidate], requests[-1])
    return None


def version(request: ApprovalRequest | None) -> str:
    """Changes with each decision, so that a page which is out of date decides nothing."""
    is_decided = request and request.author
    return f"{request.id}.{request.state}" if request and is_decided else "undecided"


def _requests(connection: sa.Connection, review_id: str) -> list[ApprovalRequest]:
    found = requests_of(connection, record_of(connection, review_id).review)
    return [each for some in found.values() for each in some]


def _change(connection: sa.Connection, seen: ApprovalRequest, **values: Any) -> ApprovalRequest:
    if not approvals.change(connection, seen, **values):
        raise Conflict(_OVERTAKEN)
    return replace(seen, **values)


def _ending(request: ApprovalRequest) -> str:
    if request.state == "waiting":
        return "It has not been approved."
    if request.state == "expired":
        return "Its deadline has passed. You can still allow the agent's next try."
    return f"It was {request.state} by {request.author} already."


def _with_runs(
    connection: sa.Connection, requests: Iterable[ApprovalRequest]
) -> list[ApprovalRequest]:
    return [
        replace(each, run=_run(records_named(connection, [each.used_by]))) if each.used_by else each
        for each in requests
    ]


def _run(records: list[Record]) -> Run:
    if not records or records[0].review.verdict is None:  # It is under way, or its proxy died.
        return "unknown"
    review, outcomes = records[0].review, [each.outcome for each in records[0].results]
    if review.released is None:
        return "not run"
    if review.door in CLIENT_RUNS:
        return "released"
    return next((each.state for each in outcomes if each.state != "ok"), "ok")
