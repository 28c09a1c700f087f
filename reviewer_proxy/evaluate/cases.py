"""A recorded decision with labelled drafts: what `eval` replays, and what learners learn from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from reviewer_proxy.domain.calls import Call, Draft
from reviewer_proxy.domain.catalogue import Catalogue
from reviewer_proxy.domain.conversation import Conversation
from reviewer_proxy.domain.reviewer import Context, Kind
from reviewer_proxy.review.handling import Handlings
from reviewer_proxy.review.rules import UNKNOWN_TIME


class Labelled(NamedTuple):
    draft: Draft
    correct: bool
    #: The model that made the draft, and the kind of its error.
    model: str = ""
    error: str = ""
    #: How far the label can be trusted, from 0 to 1.
    trust: float = 1.0
    #: The objection that the model made, where this label overrules it.
    overruled: str = ""


class AcceptedCall(msgspec.Struct, frozen=True):
    name: str
    #: For each argument, a list of right values. With "" among them, it may be left out.
    arguments: dict[str, Any] = {}


class Case(NamedTuple):
    id: str
    #: Cases of one group (a tool, a customer, a session) are not independent evidence.
    group: str
    conversation: Conversation
    catalogue: Catalogue
    drafts: list[Labelled]
    #: The right calls, where they are known. No reviewer ever sees them.
    accepted: list[AcceptedCall] | None = None
    #: Whether the call is a read or a write, where the data says.
    kind: Kind | None = None
    backend: str = ""
    user: str | None = None
    session: str | None = None
    #: When the call was made, in seconds since the epoch, where the data says.
    called_at: float | None = None

    def context(self, handlings: Handlings) -> Context:
        context = handlings.context(self.conversation, self.catalogue, self.backend, self.user)
        called_at = UNKNOWN_TIME if self.called_at is None else self.called_at
        return msgspec.structs.replace(context, called_at=called_at)


def calls_of(draft: Draft, show: Callable[[Call], str] = lambda call: call.shown.decode()) -> str:
    calls = (f"{call.full_name}({show(call)})" for call in draft.calls)
    return " ".join(calls) or "no call"
