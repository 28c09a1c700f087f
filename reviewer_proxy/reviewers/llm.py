"""The reviewer model. Whatever goes wrong with it is `unavailable`, never a verdict."""

from collections.abc import Sequence

from reviewer_proxy.clients.llm import LlmClient
from reviewer_proxy.core.calls import Draft
from reviewer_proxy.core.errors import Unavailable
from reviewer_proxy.core.reviewer import Context
from reviewer_proxy.core.verdict import Decision, Verdict
from reviewer_proxy.prompting import answers
from reviewer_proxy.prompting.feedback import DO_NOT_RETRY, feedback, unavailable
from reviewer_proxy.prompting.rendering import PromptRenderer

_NAME = "model"
_PASS_MARK = 0.5
_NO_REASON = "The reviewer found this call wrong. Check it against the request and the policy."


class ModelReviewer:
    def __init__(self, client: LlmClient, prompts: PromptRenderer) -> None:
        self._client = client
        self._prompts = prompts

    async def review(self, draft: Draft, context: Context) -> Verdict:
        try:
            answer = await self._client.ask(answers.opinion(self._prompts, draft, context))
        except Unavailable as error:
            return _outage(error)
        return _verdict(answer.verdict, answer.risk, answer.feedback, _max_risk(draft, context))

    async def select(self, drafts: Sequence[Draft], context: Context) -> list[Verdict | None]:
        """A draft that was only passed over gets no verdict."""
        try:
            answer = await self._client.ask(answers.selection(self._prompts, drafts, context))
        except Unavailable as error:
            return [_outage(error)] * len(drafts)
        if answer.choice is None:
            return [_verdict("revise", answer.risk, answer.feedback)] * len(drafts)
        limit = _max_risk(drafts[answer.choice], context)
        verdict = _verdict("approve", answer.risk, answer.feedback, limit)
        return [verdict if index == answer.choice else None for index in range(len(drafts))]

    async def grade(self, drafts: Sequence[Draft], context: Context) -> list[Verdict | None]:
        try:
            answer = await self._client.ask(answers.grades(self._prompts, drafts, context))
        except Unavailable as error:
            return [_outage(error)] * len(drafts)
        return [
            _verdict(
                "approve" if score >= _PASS_MARK else "revise",
                round(1 - score, 6),
                answer.feedback,
                _max_risk(draft, context),
            )
            for score, draft in zip(answer.scores, drafts, strict=True)
        ]


def _max_risk(draft: Draft, context: Context) -> float | None:
    """The strictest limit among the draft's calls."""
    limits = (context.tool_policy(call).max_risk for call in draft.calls)
    return min((limit for limit in limits if limit is not None), default=None)


def _verdict(
    decision: Decision, risk: float, reason: str | None, max_risk: float | None = None
) -> Verdict:
    if max_risk is not None and decision != "deny":  # No limit lets through what is forbidden.
        decision = "revise" if risk > max_risk else "approve"
    if decision == "approve":
        return Verdict(decision, _NAME, risk)
    advice = DO_NOT_RETRY if decision == "deny" else ""
    return Verdict(decision, _NAME, risk, feedback((reason or "").strip() or _NO_REASON, advice))


def _outage(error: Unavailable) -> Verdict:
    return unavailable(_NAME, f"the reviewer model is unavailable ({error})")
