"""The reviewers in their one order: checks, rules, your own, the scorer, the model, a person."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from reviewer_proxy.core.calls import Draft, calls_in
from reviewer_proxy.core.log import get_logger
from reviewer_proxy.core.reviewer import Context, Reviewer, Scorer, StrategyName
from reviewer_proxy.core.secrets.restoring import StoredConversation, restored_call
from reviewer_proxy.core.verdict import (
    APPROVAL,
    CHECKS_ONLY,
    NOTHING_TO_RUN,
    OVERRIDE,
    PEOPLE,
    PERSON,
    Verdict,
)
from reviewer_proxy.prompting.feedback import DO_NOT_RETRY, feedback, unavailable
from reviewer_proxy.reviewers.llm import ModelReviewer

#: A check can only object. A decider can approve too. A person is asked about the chosen draft.
Stage = Literal["check", "decider", "person"]

_UNAPPROVED = Verdict(
    "deny",
    APPROVAL,
    feedback=feedback(
        "This backend takes only calls that a model proxy approved in the last few minutes, "
        "under the same X-Reviewer-Session, unchanged and once",
        DO_NOT_RETRY,
    ),
)


class Link(NamedTuple):
    stage: Stage
    name: str
    review: Callable[[Draft, Context], Awaitable[Verdict | None]]


class Chain:
    def __init__(
        self,
        checks: Mapping[str, Reviewer],
        scorer: Scorer | None,
        model: ModelReviewer | None,
        person: Reviewer | None,
        literals: Sequence[str],
    ) -> None:
        """`literals` are the texts in the rules, any of which may be compared with a secret."""
        self.scorer = scorer
        self._model = model
        self._literals = literals
        self.links = [
            Link("check", APPROVAL, _require_approval),
            *(Link("check", name, check.review) for name, check in checks.items()),
            Link("decider", APPROVAL, self._reuse_approval),
            *([Link("decider", "scorer", self._ask_scorer)] if scorer else []),
            *([Link("decider", "model", self._ask_model)] if model else []),
            *([Link("person", PERSON, person.review)] if person else []),
        ]
        self._checks, self._deciders, self._people = (
            [link for link in self.links if link.stage == stage]
            for stage in ("check", "decider", "person")
        )

    async def review(self, draft: Draft, context: Context) -> Verdict:
        return await self.screen(draft, context) or await self.decide(draft, context)

    async def screen(self, draft: Draft, context: Context) -> Verdict | None:
        """The first objection of the checks."""
        if context.approval and context.approval.reviewer == OVERRIDE:
            return None  # The checks would only object again to what a person has allowed.
        verdict = await _run(self._checks, *self._with_secrets(draft, context))
        if verdict and verdict.decision == "unavailable" and context.forwards_in_outage(draft):
            # It is about to be released, and the failure of one must not skip the others.
            later = await self.decide(draft, context)
            return later if later.rejects else verdict
        return verdict

    async def decide(self, draft: Draft, context: Context) -> Verdict:
        """The verdict on a draft that has passed the checks."""
        verdict = await _run(self._deciders, draft, context)
        return verdict or (CHECKS_ONLY if draft.calls else NOTHING_TO_RUN)

    async def question(self, draft: Draft, verdict: Verdict, context: Context) -> str:
        """What a person must be asked before a draft is released, or "". Nobody is asked twice."""
        deciders = verdict.reviewer, (context.approval or verdict).reviewer
        if not self._people or any(each in PEOPLE for each in deciders):
            return ""
        unanswered = await _run(self._people, *self._with_secrets(draft, context))
        return unanswered.feedback if unanswered else ""

    async def compare(
        self, strategy: StrategyName, drafts: Sequence[Draft], context: Context
    ) -> Sequence[Verdict | None]:
        """The model's verdicts on drafts that it sees side by side."""
        assert self._model
        try:
            compare = self._model.select if strategy == "select" else self._model.grade
            return await compare(drafts, context)
        except Exception as error:
            return [_failure("model", error)] * len(drafts)

    async def choose(
        self, drafts: Sequence[Draft], rejected: int, context: Context
    ) -> tuple[int, Verdict] | None:
        """The scorer's pick among drafts that have passed the checks."""
        assert self.scorer
        try:
            return await self.scorer.choose(drafts, rejected, context)
        except Exception as error:
            return 0, _failure("scorer", error)

    def has_model_for(self, drafts: Iterable[Draft], context: Context) -> bool:
        policies = map(context.tool_policy, calls_in(drafts) if self._model else ())
        return any("model" in policy.reviewers for policy in policies)

    async def _reuse_approval(self, draft: Draft, context: Context) -> Verdict | None:
        """A model proxy's approval stands, unless a model would now see the draft first."""
        earlier = context.approval
        if earlier and (
            earlier.reviewer in ("model", *PEOPLE) or not self.has_model_for([draft], context)
        ):
            return Verdict("approve", APPROVAL, earlier.risk)
        return None

    async def _ask_scorer(self, draft: Draft, context: Context) -> Verdict | None:
        assert self.scorer
        has_model = self.has_model_for([draft], context)
        return await (self.scorer.approve_read if has_model else self.scorer.review)(draft, context)

    async def _ask_model(self, draft: Draft, context: Context) -> Verdict | None:
        assert self._model
        has_model = self.has_model_for([draft], context)
        return await self._model.review(draft, context) if has_model else None

    def _with_secrets(self, draft: Draft, context: Context) -> tuple[Draft, Context]:
        """Puts back what the store masked, so that a restart changes no check's verdict."""
        stored = context.conversation
        if not isinstance(stored, StoredConversation):
            return draft, context
        if not (secrets := stored.secrets([draft], self._literals)):
            return draft, context
        calls = tuple(restored_call(call, secrets) for call in draft.calls)
        conversation = stored.restored(secrets, draft)
        return replace(draft, calls=calls), replace(context, conversation=conversation)


async def _run(links: Sequence[Link], draft: Draft, context: Context) -> Verdict | None:
    """The first objection or approval that counts, or else the first outage."""
    outage = None
    for stage, name, review in links:
        try:
            verdict = await review(draft, context)
        except Exception as error:
            verdict = _failure(name, error)
        if verdict is None:
            continue
        if verdict.decision == "unavailable":
            outage = outage or verdict
        elif verdict.rejects or stage == "decider":
            return verdict
    return outage


async def _require_approval(draft: Draft, context: Context) -> Verdict | None:
    return _UNAPPROVED if context.needs_approval and draft.calls and not context.approval else None


def _failure(name: str, error: Exception) -> Verdict:
    """Call while handling the error. Its message may quote the call, so only its type is given."""
    get_logger().exception("a reviewer raised an exception", reviewer=name)
    return unavailable(name, f"the reviewer `{name}` failed with {type(error).__name__}")
