"""Runs the reviewers over one draft, cheapest first."""

from collections.abc import Callable, Sequence

from reviewer_proxy.core.calls import Draft, calls_in
from reviewer_proxy.core.reviewer import Context, Reviewer, Scorer
from reviewer_proxy.core.verdict import (
    APPROVAL,
    CHECKS_ONLY,
    NOTHING_TO_RUN,
    OVERRIDE,
    PEOPLE,
    PERSON,
    Verdict,
)
from reviewer_proxy.prompting.feedback import DO_NOT_RETRY, feedback
from reviewer_proxy.reviewers.llm import ModelReviewer

_UNAPPROVED = Verdict(
    "deny",
    APPROVAL,
    feedback=feedback(
        "This backend takes only calls that a model proxy approved in the last few minutes, "
        "under the same X-Reviewer-Session, unchanged and once",
        DO_NOT_RETRY,
    ),
)


class Chain:
    def __init__(
        self,
        checks: Sequence[Reviewer],
        scorer: Scorer | None,
        model: ModelReviewer | None,
        ask: Callable[[Draft, Context], str] | None = None,
    ) -> None:
        self._checks = checks
        self.scorer = scorer
        self._model = model
        self._ask = ask

    async def review(self, draft: Draft, context: Context) -> Verdict:
        return await self.screen(draft, context) or await self.decide(draft, context)

    async def screen(self, draft: Draft, context: Context) -> Verdict | None:
        """The first objection of the checks."""
        if context.needs_approval and draft.calls and not context.approval:
            return _UNAPPROVED
        if context.approval and context.approval.reviewer == OVERRIDE:
            return None  # The checks would only object again to what a person has allowed.
        for check in self._checks:
            if verdict := await check.review(draft, context):
                return verdict
        return None

    async def decide(self, draft: Draft, context: Context) -> Verdict:
        """The verdict on a draft that has passed the checks."""
        model, earlier = self.model_for([draft], context), context.approval
        if earlier and (earlier.reviewer in ("model", PERSON, OVERRIDE) or not model):
            return Verdict("approve", APPROVAL, earlier.risk)
        if self.scorer:
            ask = self.scorer.wave_through if model else self.scorer.review
            if verdict := await ask(draft, context):
                return verdict
        if model:
            return await model.review(draft, context)
        return CHECKS_ONLY if draft.calls else NOTHING_TO_RUN

    def question(self, draft: Draft, verdict: Verdict, context: Context) -> str:
        """What a person must be asked before a draft is released, or "". Nobody is asked twice."""
        is_settled = (context.approval or verdict).reviewer in PEOPLE or verdict.reviewer in PEOPLE
        return self._ask(draft, context) if self._ask and not is_settled else ""

    def model_for(self, drafts: Sequence[Draft], context: Context) -> ModelReviewer | None:
        calls = calls_in(drafts)
        if self._model and any("model" in context.tool_policy(call).reviewers for call in calls):
            return self._model
        return None
