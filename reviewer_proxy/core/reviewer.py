"""What every reviewer is given, and the one method that it has."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, Protocol

import msgspec
from msgspec.structs import replace

from reviewer_proxy.core.calls import Call, Draft
from reviewer_proxy.core.conversation import Conversation
from reviewer_proxy.core.outcome import ErrorEffect
from reviewer_proxy.core.secrets.echoes import Echoes
from reviewer_proxy.core.secrets.marks import Override
from reviewer_proxy.core.toolset import ToolSet
from reviewer_proxy.core.verdict import Verdict

Kind = Literal["read", "write"]
Mode = Literal["enforce", "shadow"]
StrategyName = Literal["progressive", "select", "grade"]
OnOutage = Literal["withhold", "forward"]

BUILT_IN_REVIEWERS = ("schema", "arguments", "repeats", "grounding", "rules", "scorer", "model")


class ToolPolicy(msgspec.Struct, frozen=True):
    """The operator's settings as they apply to one call."""

    kind: Kind
    mode: Mode
    strategy: StrategyName
    on_outage: OnOutage
    reviewers: frozenset[str]
    #: The tool's name in metrics and logs. It comes from the config, never from an agent.
    label: str
    #: The highest risk from the model that is approved. With none, its own verdict stands.
    max_risk: float | None = None
    receipts: bool = True
    error_effect: ErrorEffect = "unknown"
    secret_arguments: frozenset[str] = frozenset()
    visible_arguments: frozenset[str] = frozenset()


class Context(msgspec.Struct, frozen=True):
    conversation: Conversation
    toolset: ToolSet
    backend: str
    tool_policy: Callable[[Call], ToolPolicy]
    #: What a model proxy said of this very draft, and whether the backend requires that.
    approval: Verdict | None = None
    needs_approval: bool = False
    user: str | None = None
    #: Looks up a person's unused approval of a draft, where there may be one.
    find_approval: Callable[[Draft], Awaitable[Verdict | None]] | None = None
    #: When the call was made, in seconds since the epoch, where that was not just now.
    called_at: float | None = None
    #: Which arguments the operator calls secret or visible, for the calls in the conversation.
    overrides: Sequence[Override] = ()
    #: The secrets that the conversation has revealed, if any.
    secrets: Echoes | None = None

    def forwards_in_outage(self, draft: Draft) -> bool:
        return {self.tool_policy(call).on_outage for call in draft.calls} == {"forward"}

    def with_secrets_marked(self, drafts: tuple[Draft, ...]) -> tuple[Draft, ...]:
        """The same drafts, each call knowing which of its arguments to keep out of sight."""
        return tuple(
            replace(each, calls=tuple(map(self._with_known, each.calls))) for each in drafts
        )

    def _with_known(self, call: Call) -> Call:
        known = self.secrets and self.secrets.among(call.exact)
        return self.marked(replace(call, known=known) if known else call)

    def marked(self, call: Call) -> Call:
        marks = self.toolset.marks(self.overrides, call.name, call.namespace)
        if self.overrides:
            tool_policy = self.tool_policy(call)
            marks = marks.overridden(tool_policy.secret_arguments, tool_policy.visible_arguments)
        return replace(call, marks=marks) if any(marks) and not any(call.marks) else call


class Reviewer(Protocol):
    async def review(self, draft: Draft, context: Context) -> Verdict | None:
        """Object, or return None to pass the draft on. Only the scorer and the model approve."""


class Scorer(Reviewer, Protocol):
    """Each method returns None to abstain."""

    async def approve_read(self, draft: Draft, context: Context) -> Verdict | None:
        """An approval, for a draft so safe that the model need not see it."""

    async def choose(
        self, drafts: Sequence[Draft], rejected: int, context: Context
    ) -> tuple[int, Verdict] | None:
        """The best of the drafts that passed the checks, twins included, and its verdict."""
