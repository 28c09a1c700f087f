"""What people decide about calls."""

import time
from typing import Literal

import msgspec

ApprovalState = Literal["waiting", "expired", "approved", "denied", "revoked"]
#: What came of an approved call. With `released`, its client runs it out of the proxy's sight.
Run = Literal["ok", "failed", "unknown", "released", "not run"]


class ApprovalRequest(msgspec.Struct, frozen=True, kw_only=True):
    """A person's decision on one call, however many times its agent sends it."""

    id: str
    #: Equal only for the same calls from the same place.
    digest: str
    #: The review that opened it, and the draft in that review.
    review_id: str
    candidate: int
    #: What a rule asked. It is "" where a person allowed a blocked call unasked.
    question: str = ""
    state: ApprovalState = "waiting"
    #: The deadline for the person's answer, and after that for the agent to collect it.
    until: float
    author: str = ""
    note: str = ""
    #: Whether the approval outranks the checks and the rules too.
    overrides: bool = False
    #: The review that collected the answer.
    used_by: str | None = None
    #: When it was collected, revoked or replaced. A call has one open request at most.
    ended_at: float | None = None
    run: Run | None = None

    @property
    def may_have_run(self) -> bool:
        return self.state == "approved" and self.used_by is not None and self.run != "not run"

    @property
    def can_release(self) -> bool:
        return self.state == "approved" and self.ended_at is None and time.time() < self.until


class AuditEntry(msgspec.Struct, frozen=True):
    """An entry of the audit log."""

    id: str
    created_at: float
    author: str
    action: str
    subject: str
