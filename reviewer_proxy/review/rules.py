"""Applies the operator's rules. One that cannot be evaluated withholds the call."""

import difflib
import math
import re
from collections.abc import Sequence
from itertools import groupby

import structlog

from reviewer_proxy.config.model import Config
from reviewer_proxy.domain.calls import Call, Draft
from reviewer_proxy.domain.catalogue import Catalogue
from reviewer_proxy.domain.errors import BadInput
from reviewer_proxy.domain.reviewer import Context
from reviewer_proxy.domain.verdict import Unchecked, Verdict
from reviewer_proxy.knowledge.feedback import CORRECT_OR_EXPLAIN, DO_NOT_RETRY, feedback
from reviewer_proxy.review.check import Check
from reviewer_proxy.review.handling import Handlings
from reviewer_proxy.review.rule import Rule
from reviewer_proxy.review.rule_expression import compile_names

#: As `Context.called_at`, for a recorded call whose time was not kept.
UNKNOWN_TIME = -math.inf

_NOW = re.compile(r"(?<![\w.])now\b")
_NO_QUESTION = "A rule asks for a person's approval."


class RulesCheck(Check):
    name = "rules"

    def __init__(self, config: Config) -> None:
        self._rules: list[Rule] = []
        for sources, of_one_file in groupby(config.rules, key=lambda settings: settings.names):
            names = compile_names(sources)
            self._rules += [Rule(settings, names) for settings in of_one_file]
        self._asking = [rule for rule in self._rules if rule.settings.ask_if]
        handlings = Handlings(config)
        for rule in self._rules:
            if not handlings.ever_applies("rules", rule.settings.tool):
                raise rule.fault("[[review.tools]] leaves `rules` out of this tool's reviewers")

    def refuse_unmatched(self, catalogues: Sequence[Catalogue]) -> None:
        """Given all the tools that the backends have, refuse a rule that fits none of them."""
        tools = [tool for catalogue in catalogues for tool in catalogue.tools.values()]
        for rule in self._rules:
            if rule.settings.external:
                continue
            covered = [tool for tool in tools if rule.covers(tool.name)]
            if not covered:
                names = [tool.name for tool in tools]
                near = difflib.get_close_matches(rule.settings.tool, names, cutoff=0)
                raise rule.fault(
                    f"no OpenAPI operation matches `{rule.settings.tool}`; the nearest are "
                    f"{', '.join(near)}. For a tool of the review API, add external = true"
                )
            for name in sorted(rule.reading.arguments):
                if not any(tool.may_take(name) for tool in covered):
                    raise rule.fault(f"`{rule.settings.tool}` has no argument `{name}`")

    def reads_history(self, call: Call) -> bool:
        return any(rule.reads_history and rule.covers_call(call) for rule in self._rules)

    def objection(self, call: Call, before: tuple[Call, ...], context: Context) -> Verdict | None:
        first = None
        for rule in self._rules:
            if not rule.covers_call(call) or (first and not rule.settings.deny_if):
                continue  # Only a denial could outrank the objection at hand.
            if verdict := self._apply(rule, call, before, context, quietly=bool(first)):
                if verdict.decision == "deny":
                    return verdict
                first = first or verdict
        return first

    def question(self, draft: Draft, context: Context) -> str:
        """The messages of the `ask_if` rules that match a draft which has passed this check."""
        messages = (
            rule.settings.message or _NO_QUESTION
            for rule in self._asking
            for position, call in enumerate(draft.calls)
            if rule.covers_call(call)
            and self.applies(call, context)
            and _may_hold(rule, call, draft.calls[:position], context)
        )
        return " ".join(dict.fromkeys(messages)) if self._asking else ""

    def _apply(
        self, rule: Rule, call: Call, before: tuple[Call, ...], context: Context, *, quietly: bool
    ) -> Verdict | None:
        settings = rule.settings
        message = settings.message or "The operator's rules do not allow this call."
        try:
            # A person is asked last, and only about what all the others approve.
            if not _holds(rule, call, before, context) or settings.ask_if:
                return None
        except BadInput as error:
            if not quietly:
                structlog.get_logger().warning("rule could not be evaluated", rule=settings.origin)
            problem = f"The call was withheld because a rule could not be checked: {error}"
            about = f"The rule: {settings.message}" if settings.message else ""
            said = feedback(problem, about, settings.suggest)
            return Unchecked("revise", self.name, 1.0, said, f"{settings.origin}: {error}")
        if settings.revise_if:
            return self.revise(feedback(message, CORRECT_OR_EXPLAIN, settings.suggest))
        return Verdict(
            "deny", self.name, feedback=feedback(message, DO_NOT_RETRY, settings.suggest)
        )


def _holds(rule: Rule, call: Call, before: tuple[Call, ...], context: Context) -> bool:
    if context.called_at == UNKNOWN_TIME and _NOW.search(rule.reading.code):
        raise BadInput("it reads `now`, and the case has no `called_at` to say when that was")
    return rule.holds(call, before, context)


def _may_hold(rule: Rule, call: Call, before: tuple[Call, ...], context: Context) -> bool:
    try:
        return _holds(rule, call, before, context)
    except BadInput:
        return True
