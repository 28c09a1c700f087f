"""What people decide about calls."""

from typing import Literal

import msgspec

HoldState = Literal["waiting", "approved", "denied", "expired", "abandoned"]


class Hold(msgspec.Struct, frozen=True):
    """A draft that waits for a person. It is `abandoned` when its agent stops waiting."""

    review_id: str
    candidate: int
    question: str
    until: float
    state: HoldState = "waiting"
    author: str = ""
    note: str = ""


class Allowance(msgspec.Struct, frozen=True):
    """Lets a withheld draft through once, if its agent sends it again in time."""

    review_id: str
    candidate: int
    until: float
    author: str
    #: The review that it let through.
    used_by: str | None = None


class Deed(msgspec.Struct, frozen=True):
    """An entry of the audit trail."""

    id: str
    created_at: float
    author: str
    action: str
    subject: str
