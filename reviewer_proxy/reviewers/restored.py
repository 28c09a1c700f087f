"""Gives the checks a stored conversation with its secrets put back."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from reviewer_proxy.config.settings import Config
from reviewer_proxy.core.calls import Draft
from reviewer_proxy.core.reviewer import Context, Reviewer
from reviewer_proxy.core.secrets.restoring import StoredConversation, restored_call
from reviewer_proxy.core.verdict import Verdict
from reviewer_proxy.reviewers.rules.arguments import ArgumentReader

if TYPE_CHECKING:
    from reviewer_proxy.reviewers.rules.check import RulesCheck


class RestoredChecks:
    def __init__(
        self, checks: Sequence[Reviewer], rules: "RulesCheck | None", config: Config
    ) -> None:
        self._checks = [*checks, *filter(None, [rules])]
        self._rules = rules
        self._has_questions = any(rule.ask_if for rule in config.rules)
        sources = {s.text for rule in config.rules for s in (rule.source, *rule.names.values())}
        # A rule may compare a secret with any string or number in it.
        self._literals = [
            *sources,
            *(each for text in sources for each in ArgumentReader(text).strings),
        ]

    async def review(self, draft: Draft, context: Context) -> Verdict | None:
        draft, context = self._restored(draft, context)
        for check in self._checks:
            if verdict := await check.review(draft, context):
                return verdict
        return None

    def question(self, draft: Draft, context: Context) -> str:
        if not (self._rules and self._has_questions):
            return ""
        return self._rules.question(*self._restored(draft, context))

    def _restored(self, draft: Draft, context: Context) -> tuple[Draft, Context]:
        stored = context.conversation
        if not isinstance(stored, StoredConversation):
            return draft, context
        if not (secrets := stored.secrets([draft], self._literals)):
            return draft, context
        calls = tuple(restored_call(call, secrets) for call in draft.calls)
        return replace(draft, calls=calls), replace(
            context, conversation=stored.restored(secrets, draft)
        )
