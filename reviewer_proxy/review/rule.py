"""One CEL rule: checked when it is loaded, evaluated against a call."""

import contextlib
import re
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

import cel

from reviewer_proxy.config import model
from reviewer_proxy.domain.calls import Call
from reviewer_proxy.domain.conversation import Step
from reviewer_proxy.domain.errors import BadInput, SetupError
from reviewer_proxy.domain.outcome import UNKNOWN
from reviewer_proxy.domain.reviewer import Context
from reviewer_proxy.domain.tool_names import canonical_name, matches
from reviewer_proxy.review.rule_expression import VARIABLES, Expression
from reviewer_proxy.review.rule_narrowing import needs_of
from reviewer_proxy.review.rule_results import RESULT_FUNCTIONS, Results

_STEP_FIELDS: dict[str, Callable[[Step], Any]] = {
    "method": lambda step: step.call.method,
    "ok": lambda step: step.outcome.state == "ok",
    "failed": lambda step: step.outcome.state == "failed",
    "seen": lambda step: step.seen,
}


class Rule:
    def __init__(self, settings: model.Rule, names: Mapping[str, Expression]) -> None:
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
            functions = functions | Results(context.conversation.steps(), self.reading).functions()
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
            effect = context.handling(step.call).error_effect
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
