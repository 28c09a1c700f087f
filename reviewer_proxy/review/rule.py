"""One CEL rule: checked when it is loaded, evaluated against a call."""

import contextlib
import fnmatch
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import cel
from cel.stdlib import STDLIB_FUNCTIONS

from reviewer_proxy.config import model
from reviewer_proxy.domain.calls import Call, canonical_name
from reviewer_proxy.domain.conversation import Step
from reviewer_proxy.domain.errors import BadInput, SetupError
from reviewer_proxy.domain.outcome import UNKNOWN
from reviewer_proxy.domain.reviewer import Context
from reviewer_proxy.review.rule_reading import Reading

VARIABLES = {"args", "tool", "method", "backend", "messages", "calls", "now"}
_TYPES = {"int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type"}
_NAMESPACES = {name.partition(".")[0] for name in STDLIB_FUNCTIONS if "." in name}
_FUNCTIONS = {name.rpartition(".")[2] for name in STDLIB_FUNCTIONS} | _TYPES
_FUNCTIONS |= {"size", "contains", "startsWith", "endsWith", "matches", "timestamp", "duration"}
_FUNCTIONS |= {"dyn", "getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek"}
_FUNCTIONS |= {"getDayOfYear", "getHours", "getMinutes", "getSeconds", "getMilliseconds"}
_STEP_FIELDS: dict[str, Callable[[Step], Any]] = {
    "method": lambda step: step.call.method,
    "ok": lambda step: step.outcome.state == "ok",
    "failed": lambda step: step.outcome.state == "failed",
    "seen": lambda step: step.seen,
}
_METHOD_COMPARISON = re.compile(r'(?<![\w.])method\s*(?:[=!]=|in)\s*((?:\[|,|\s|"\d+")+)')
_TOOL_PATTERN = re.compile(r'\btool\.(?:startsWith|endsWith|contains|matches)\(\s*"(\d+)"')


class Rule:
    def __init__(self, settings: model.Rule) -> None:
        self.settings = settings
        self._glob = re.compile(fnmatch.translate(canonical_name(settings.tool)))
        try:
            self._program = cel.compile(settings.condition)
        except ValueError as error:
            detail = str(error).partition("ERROR: <input>:")[2] or str(error)
            raise self.fault(f"not valid CEL, at {detail}") from None
        self.reading = Reading(settings.condition)
        self._reads = set(self._program.variables())
        self._reads -= self.reading.loop_variables - VARIABLES
        self._reads_results = "calls" in self._reads and "result" in settings.condition
        self._step_fields = {k: read for k, read in _STEP_FIELDS.items() if k in settings.condition}
        called = set(self._program.functions())
        self._functions = {
            name: function
            for name, function in STDLIB_FUNCTIONS.items()
            if name.rpartition(".")[2] in called
        }
        # `c.tool == "refund"` must also find the call that was made as `/Refund`.
        self._tool_spellings = {canonical_name(text): text for text in self.reading.strings}
        self._check(called)

    @property
    def reads_history(self) -> bool:
        return "calls" in self._reads or "messages" in self._reads

    def covers(self, tool: str) -> bool:
        return bool(self._glob.match(canonical_name(tool)))

    def covers_call(self, call: Call) -> bool:
        return self.covers(call.name) or (bool(call.namespace) and self.covers(call.full_name))

    def fault(self, problem: str) -> SetupError:
        return SetupError(f"{self.settings.origin}: {problem}")

    def holds(self, call: Call, before: tuple[Call, ...], context: Context) -> bool:
        """Raises BadInput, with words for the agent, where the rule cannot be evaluated."""
        if self._reads_results:
            # A rule nearly always reads only the results of the tools that it names. Any
            # other is an error in this quicker try, never a wrong answer.
            with contextlib.suppress(BadInput):
                return self._evaluate(self._variables(call, before, context, all_results=False))
        return self._evaluate(self._variables(call, before, context, all_results=True))

    def _evaluate(self, variables: dict[str, Any]) -> bool:
        try:
            answer = self._program.execute(cel.Context(variables, self._functions))
        except KeyError as error:
            raise BadInput(f"it reads `{error.args[0]}`, which is missing") from None
        except TypeError:
            raise BadInput("a value that it reads has another type than it expects") from None
        except Exception as error:
            raise BadInput(f"it failed with {type(error).__name__} on these values") from None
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
        variables: dict[str, Any] = {
            "args": args,
            "tool": self._spell(call),
            "method": call.method,
            "backend": context.backend,
        }
        if "now" in self._reads:
            variables["now"] = datetime.now(UTC)
        if "messages" in self._reads:
            messages = conversation.transcript.messages
            if not messages:
                raise BadInput(
                    "it reads the conversation, which was not supplied with PUT /v1/sessions/ID"
                )
            variables["messages"] = [{"role": m.role, "content": m.text} for m in messages]
        if "calls" in self._reads:
            steps = [*conversation.steps(), *(Step(sibling, UNKNOWN) for sibling in before)]
            variables["calls"] = [self._earlier(step, args, all_results) for step in steps]
        return variables

    def _earlier(self, step: Step, args: dict[str, Any], all_results: bool) -> dict[str, Any]:
        tool = self._spell(step.call)
        wanted = self._reads_results and (all_results or tool in self.reading.strings)
        fields = {name: read(step) for name, read in self._step_fields.items()}
        fields |= {"tool": tool, "args": self.reading.read_earlier(step.call, args)}
        return fields | {"result": step.outcome.value} if wanted else fields

    def _spell(self, call: Call) -> str:
        name, spellings = canonical_name(call.name), self._tool_spellings
        return spellings.get(canonical_name(call.full_name)) or spellings.get(name, name)

    def _check(self, called: set[str]) -> None:
        if unknown := sorted(self._reads - VARIABLES - _TYPES - _NAMESPACES):
            known = ", ".join(sorted(VARIABLES))
            raise self.fault(f"unknown variable `{unknown[0]}`; a rule can read {known}")
        if unknown := sorted(name for name in called - _FUNCTIONS if name[0].isalpha()):
            raise self.fault(f"unknown function `{unknown[0]}`")
        for compared in _METHOD_COMPARISON.findall(self.reading.code):
            for index in re.findall(r"\d+", compared):
                if (method := self.reading.strings[int(index)]) != method.upper():
                    raise self.fault(f'methods are in upper case: write "{method.upper()}"')
        for index in _TOOL_PATTERN.findall(self.reading.code):
            if re.search(r"(?<!\\)[A-Z]", self.reading.strings[int(index)]):
                raise self.fault("tool names are in lower case here, so write the pattern so too")
        if self._reads.isdisjoint(VARIABLES):
            with contextlib.suppress(Exception):
                if self._program.execute(cel.Context({}, self._functions)) is True:
                    return
            raise self.fault("the condition is never true, so the rule can never match")
