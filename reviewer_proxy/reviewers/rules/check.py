"""Applies the operator's rules. One that cannot be evaluated blocks the call."""

import contextlib
import difflib
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

import cel

from reviewer_proxy.config.settings import Config, RuleConfig
from reviewer_proxy.core.calls import Call, Draft, canonical_name, matches
from reviewer_proxy.core.conversation import Step
from reviewer_proxy.core.errors import BadInput, SetupError
from reviewer_proxy.core.log import get_logger
from reviewer_proxy.core.outcome import UNKNOWN
from reviewer_proxy.core.reviewer import Context
from reviewer_proxy.core.toolset import ToolSet
from reviewer_proxy.core.verdict import PERSON, Unchecked, Verdict
from reviewer_proxy.prompting.feedback import CORRECT_OR_EXPLAIN, DO_NOT_RETRY, feedback
from reviewer_proxy.reviewers.check import Check
from reviewer_proxy.reviewers.rules.arguments import ArgumentReader
from reviewer_proxy.reviewers.rules.expression import VARIABLES, Expression, compile_names
from reviewer_proxy.reviewers.rules.history import RESULT_FUNCTIONS, ResultFunctions, needs_of
from reviewer_proxy.reviewers.tool_policy import ToolPolicies

_STEP_FIELDS: dict[str, Callable[[Step], Any]] = {
    "method": lambda step: step.call.method,
    "ok": lambda step: step.outcome.state == "ok",
    "failed": lambda step: step.outcome.state == "failed",
    "seen": lambda step: step.seen,
}
#: As `Context.called_at`, for a recorded call whose time was not kept.
UNKNOWN_TIME = -math.inf

_NOW = re.compile(r"(?<![\w.])now\b")
_NO_QUESTION = "A rule asks for a person's approval."


class Rule:
    def __init__(self, settings: RuleConfig, names: Mapping[str, Expression]) -> None:
        self.settings = settings
        self._condition = condition = Expression(settings.source, names)
        self.reading = condition.reading
        self._reads = condition.variables
        text = condition.written_out
        self._reads_results = "calls" in self._reads and bool(re.search(r"\bresult\b", text))
        self._finds_results = not RESULT_FUNCTIONS.isdisjoint(condition.functions)
        self._step_fields = {name: read for name, read in _STEP_FIELDS.items() if name in text}
        self._needs = needs_of(self.reading)
        self._functions = condition.library_functions()
        # `c.tool == "refund"` must also find the call that was made as `/Refund`.
        self._tool_spellings = {canonical_name(text): text for text in self.reading.strings}
        if self._reads.isdisjoint(VARIABLES) and not self._finds_results:
            self._refuse_if_never_true()

    @property
    def reads_history(self) -> bool:
        return self._finds_results or "calls" in self._reads or "messages" in self._reads

    def covers(self, tool: str) -> bool:
        return matches(tool, self.settings.tool)

    def covers_call(self, call: Call) -> bool:
        return self.covers(call.name) or (bool(call.namespace) and self.covers(call.full_name))

    def fault(self, problem: str) -> SetupError:
        return self._condition.fault(problem)

    def holds(self, call: Call, before: tuple[Call, ...], context: Context) -> bool:
        """Raises BadInput, with words for the agent, where the rule cannot be evaluated."""
        functions = self._functions
        if self._finds_results:
            functions = (
                functions | ResultFunctions(context.conversation.steps(), self.reading).functions()
            )
        if self._reads_results:
            # A rule nearly always reads only the results of the tools that it names. Any
            # other is an error in this quicker try, never a wrong answer.
            with contextlib.suppress(BadInput):
                variables = self._variables(call, before, context, all_results=False)
                return self._evaluate(cel.Context(variables, functions))
        variables = self._variables(call, before, context, all_results=True)
        return self._evaluate(cel.Context(variables, functions))

    def _evaluate(self, scope: cel.Context) -> bool:
        failed: dict[str, BadInput] = {}
        for name, expression in self._condition.needs.items():
            try:
                scope.add_variable(name, expression.run(scope, failed))
            except BadInput as error:
                # Left undefined, it fails the rule only if no guard keeps the rule from it.
                failed[name] = error
        answer = self._condition.run(scope, failed)
        if not isinstance(answer, bool):
            raise BadInput("it gives neither true nor false")
        return answer

    def _variables(
        self, call: Call, before: tuple[Call, ...], context: Context, *, all_results: bool
    ) -> dict[str, Any]:
        """Only what the rule reads: handing values to CEL costs more than evaluating."""
        conversation = context.conversation
        if self.reads_history and not conversation.has_history:
            raise BadInput(
                "it reads the history, and the request has neither an X-Reviewer-Session header "
                "nor the whole conversation"
            )
        args = self.reading.read(call)
        variables: dict[str, Any] = {"args": args}
        if not self._reads.isdisjoint(("tool", "method", "backend")):
            variables |= {
                "tool": self._spell(call),
                "method": call.method,
                "backend": context.backend,
            }
        if "now" in self._reads:
            variables["now"] = datetime.fromtimestamp(context.called_at or time.time(), UTC)
        if "messages" in self._reads:
            messages = conversation.transcript.messages
            if not messages:
                raise BadInput(
                    "it reads the conversation, which was not supplied with PUT /v1/sessions/ID"
                )
            variables["messages"] = [{"role": m.role, "content": m.text} for m in messages]
        if "calls" in self._reads:
            steps = [*conversation.steps(), *(Step(sibling, UNKNOWN) for sibling in before)]
            wanted = (step for step in steps if self._may_matter(step.call, args))
            variables["calls"] = [self._earlier(s, args, context, all_results) for s in wanted]
        return variables

    def _may_matter(self, earlier: Call, args: dict[str, Any]) -> bool:
        if self._needs is None:
            return True
        tool = self._spell(earlier)
        return any(need.may_be_met(tool, earlier.arguments, args) for need in self._needs)

    def _earlier(
        self, step: Step, args: dict[str, Any], context: Context, all_results: bool
    ) -> dict[str, Any]:
        if step.outcome.is_error and not step.seen:
            effect = context.tool_policy(step.call).error_effect
            step = Step(step.call, step.outcome.given(effect))
        tool = self._spell(step.call)
        wanted = self._reads_results and (all_results or tool in self.reading.strings)
        fields = {name: read(step) for name, read in self._step_fields.items()}
        fields |= {"tool": tool, "args": self.reading.read_earlier(step.call, args)}
        return fields | {"result": self.reading.result_of(step.outcome)} if wanted else fields

    def _spell(self, call: Call) -> str:
        name, spellings = canonical_name(call.name), self._tool_spellings
        return spellings.get(canonical_name(call.full_name)) or spellings.get(name, name)

    def _refuse_if_never_true(self) -> None:
        with contextlib.suppress(BadInput):
            if self._evaluate(cel.Context({}, self._functions)):
                return
        raise self.fault("the condition is never true, so the rule can never match")


class RulesCheck(Check):
    name = "rules"

    def __init__(self, config: Config) -> None:
        self._rules: list[Rule] = []
        for sources, of_one_file in groupby(config.rules, key=lambda settings: settings.names):
            names = compile_names(sources)
            self._rules += [Rule(settings, names) for settings in of_one_file]
        self._asking = [rule for rule in self._rules if rule.settings.ask_if]
        tool_policies = ToolPolicies(config)
        for rule in self._rules:
            if not tool_policies.ever_applies("rules", rule.settings.tool):
                raise rule.fault("[[review.tools]] leaves `rules` out of this tool's reviewers")

    def refuse_unmatched(self, toolsets: Sequence[ToolSet]) -> None:
        """Given all the tools that the backends have, refuse a rule that fits none of them."""
        tools = [tool for toolset in toolsets for tool in toolset.tools.values()]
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

    @property
    def literals(self) -> list[str]:
        """Each condition, and each string in it."""
        conditions = (rule.settings for rule in self._rules)
        sources = {s.text for each in conditions for s in (each.source, *each.names.values())}
        return [*sources, *(each for text in sources for each in ArgumentReader(text).strings)]

    def asks(self, draft: Draft, context: Context) -> Iterator[str]:
        """The messages of the `ask_if` rules that match a draft."""
        return (
            rule.settings.message or _NO_QUESTION
            for rule in self._asking
            for position, call in enumerate(draft.calls)
            if rule.covers_call(call)
            and self.applies(call, context)
            and _may_hold(rule, call, draft.calls[:position], context)
        )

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
                get_logger().warning("rule could not be evaluated", rule=settings.origin)
            problem = f"The call was blocked because a rule could not be checked: {error}"
            about = f"The rule: {settings.message}" if settings.message else ""
            said = feedback(problem, about, settings.suggest)
            return Unchecked("revise", self.name, 1.0, said, f"{settings.origin}: {error}")
        if settings.revise_if:
            return self.revise(feedback(message, CORRECT_OR_EXPLAIN, settings.suggest))
        return Verdict(
            "deny", self.name, feedback=feedback(message, DO_NOT_RETRY, settings.suggest)
        )


class AskPerson:
    """Last in the chain. Its verdict holds until a person answers, and says what to ask them."""

    def __init__(self, rules: RulesCheck) -> None:
        self._rules = rules

    async def review(self, draft: Draft, context: Context) -> Verdict | None:
        question = " ".join(dict.fromkeys(self._rules.asks(draft, context)))
        return Verdict("unavailable", PERSON, feedback=question) if question else None


def _holds(rule: Rule, call: Call, before: tuple[Call, ...], context: Context) -> bool:
    if context.called_at == UNKNOWN_TIME and _NOW.search(rule.reading.code):
        raise BadInput("it reads `now`, and the case has no `called_at` to say when that was")
    return rule.holds(call, before, context)


def _may_hold(rule: Rule, call: Call, before: tuple[Call, ...], context: Context) -> bool:
    try:
        return _holds(rule, call, before, context)
    except BadInput:
        return True
