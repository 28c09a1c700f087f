"""A user's own reviewer, from `[[reviewers]]`."""

import asyncio
import inspect
import pkgutil

from reviewer_proxy.config.settings import CustomReviewerConfig
from reviewer_proxy.core.calls import Draft
from reviewer_proxy.core.errors import SetupError
from reviewer_proxy.core.reviewer import Context
from reviewer_proxy.core.verdict import Verdict
from reviewer_proxy.prompting.feedback import (
    CORRECT_OR_EXPLAIN,
    DO_NOT_RETRY,
    feedback,
    unavailable,
)

_ADVICE = {"revise": CORRECT_OR_EXPLAIN, "deny": DO_NOT_RETRY}


class CustomReviewer:
    def __init__(self, settings: CustomReviewerConfig) -> None:
        self._name, self._timeout = settings.label, settings.timeout
        try:
            self._reviewer = pkgutil.resolve_name(settings.use)(**settings.options)
        except Exception as error:
            hint = "; install its package, or put it on PYTHONPATH" * isinstance(error, ImportError)
            problem = f"{type(error).__name__}: {error}{hint}"
            raise SetupError(f"the reviewer {settings.use} cannot be made: {problem}") from None
        self._review = getattr(self._reviewer, "review", self._reviewer)
        if not callable(self._review):
            raise SetupError(f"{settings.use} must return an object with a `review` method")
        self._is_async = inspect.iscoroutinefunction(self._review)

    async def review(self, draft: Draft, context: Context) -> Verdict | None:
        if not any(self._name in context.tool_policy(call).reviewers for call in draft.calls):
            return None
        try:
            async with asyncio.timeout(self._timeout) as deadline:
                if self._is_async:
                    said = await self._review(draft, context)
                else:  # It may block, and no other call must wait for that.
                    said = await asyncio.to_thread(self._review, draft, context)
                said = await said if inspect.isawaitable(said) else said
        except TimeoutError:
            if not deadline.expired():
                raise
            return self._outage(f"gave no verdict within {self._timeout:g} s")
        return self._read(said)

    async def aclose(self) -> None:
        if close := getattr(self._reviewer, "aclose", None):
            await close()

    def _read(self, said: object) -> Verdict | None:
        """The verdict gets the configured name, since names are labels of metrics."""
        if said is None or (isinstance(said, Verdict) and said.approves):
            return None
        if not isinstance(said, Verdict) or not (said.rejects or said.decision == "unavailable"):
            return self._outage("returned neither None nor a Verdict with a known decision")
        if not said.rejects:
            return self._outage(f"is unavailable ({said.feedback})")
        problem = said.feedback or "A reviewer objects to this call."
        risk = said.risk if 0 <= said.risk <= 1 else 1.0
        return Verdict(said.decision, self._name, risk, feedback(problem, _ADVICE[said.decision]))

    def _outage(self, cause: str) -> Verdict:
        return unavailable(self._name, f"the reviewer `{self._name}` {cause}")
