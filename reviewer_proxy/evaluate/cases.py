"""Recorded runs and their labelled drafts: what `eval` replays, and what learners learn from."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from reviewer_proxy.core.calls import Call, Draft
from reviewer_proxy.core.conversation import NO_TRANSCRIPT, Conversation, Step, Transcript
from reviewer_proxy.core.reviewer import Context, Kind
from reviewer_proxy.core.toolset import NO_TOOLSET, ToolSet
from reviewer_proxy.prompting.memories import digest
from reviewer_proxy.reviewers.rules.check import UNKNOWN_TIME
from reviewer_proxy.reviewers.tool_policy import ToolPolicies

_SHORTEST_TASK = 40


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
    toolset: ToolSet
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

    def context(self, tool_policies: ToolPolicies) -> Context:
        context = tool_policies.context(self.conversation, self.toolset, self.backend, self.user)
        called_at = UNKNOWN_TIME if self.called_at is None else self.called_at
        return msgspec.structs.replace(context, called_at=called_at)


def calls_of(draft: Draft, show: Callable[[Call], str] = lambda call: call.shown.decode()) -> str:
    calls = (f"{call.full_name}({show(call)})" for call in draft.calls)
    return " ".join(calls) or "no call"


def group_by_opening(transcript: Transcript, otherwise: str) -> str:
    """For a conversation with no group or user: the same however it has grown or been labelled."""
    first = next((m.text for m in transcript.messages if m.role == "user"), None)
    return otherwise if first is None else digest(first)


def group_of_run(
    user: str | None, session: str | None, transcript: Transcript, last_id: str
) -> str:
    """Sessions that open with the same request are one task. A mere greeting names none."""
    first = next((m.text for m in transcript.messages if m.role == "user"), "")
    is_task = not session or len(first) >= _SHORTEST_TASK
    return user or (group_by_opening(transcript, last_id) if is_task else str(session))


class Trace(NamedTuple):
    #: Its task or customer. No group is ever both learned from and tested on.
    group: str
    steps: Sequence[Step]
    #: Whether the run did what the user wanted, where that is known.
    passed: bool | None = None
    backend: str = ""
    id: str = ""
    user: str | None = None
    transcript: Transcript = NO_TRANSCRIPT
    toolset: ToolSet = NO_TOOLSET
    #: What the user said of it afterwards.
    feedback: str = ""
    #: Its labelled turns.
    cases: Sequence[Case] = ()
    session: str | None = None

    @property
    def owner(self) -> str:
        """The name under which it, and what is learned from it alone, is erased."""
        return self.user or self.session or self.group

    @property
    def drafts(self) -> list[Labelled]:
        return [each for case in self.cases for each in case.drafts]

    def texts(self, *roles: str) -> list[str]:
        return [message.text for message in self.transcript.messages if message.role in roles]
