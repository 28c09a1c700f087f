"""The functions `results` and `latest`, by which a rule finds what earlier calls returned."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from reviewer_proxy.domain.calls import Call
from reviewer_proxy.domain.conversation import Step
from reviewer_proxy.domain.errors import BadInput
from reviewer_proxy.domain.outcome import Outcome
from reviewer_proxy.domain.placeholders import REDACTED
from reviewer_proxy.domain.tool_names import matches
from reviewer_proxy.review.rule_reading import Reading, fold, same

RESULT_FUNCTIONS = {"results", "latest"}

_Tools = str | list[str]
_Fields = dict[str, Any] | None


class Results:
    """Searches in Python, so that CEL is handed only the results that the rule asks for."""

    def __init__(self, steps: Sequence[Step], reading: Reading) -> None:
        self._reading = reading
        self._steps = steps

    def functions(self) -> dict[str, Callable[..., Any]]:
        return {"results": self.every, "latest": self.latest}

    def every(self, tools: _Tools, fields: _Fields = None) -> list[Any]:
        return list(self._backwards(tools, fields or {}))[::-1]

    def latest(self, tools: _Tools, fields: _Fields = None) -> Any:
        return next(self._backwards(tools, fields or {}), None)

    def _backwards(self, tools: _Tools, fields: dict[str, Any]) -> Iterator[Any]:
        globs = [tools] if isinstance(tools, str) else tools
        for step in reversed(self._steps):
            if (
                step.outcome.state == "ok"
                and _is_one_of(step.call, globs)
                and all(_has(step, name, wanted) for name, wanted in fields.items())
            ):
                yield self._reading.result_of(_kept(step))


def _is_one_of(call: Call, globs: list[str]) -> bool:
    return any(matches(name, glob) for name in {call.name, call.full_name} for glob in globs)


def _has(step: Step, name: str, wanted: Any) -> bool:
    values = [value for key, value in step.call.arguments.items() if fold(key) == fold(name)]
    if REDACTED in values:
        raise BadInput(f"`{name}` of an earlier call was not kept")
    # A call that creates a thing has its id only in the result.
    if not values and isinstance(result := _kept(step).value, dict) and name in result:
        values = [result[name]]
    return any(value == wanted or same(value, wanted) for value in values)


def _kept(step: Step) -> Outcome:
    # To skip it would pass off an older result as the latest.
    if step.outcome.text is None:
        raise BadInput(f"the result of `{step.call.name}` was not kept")
    return step.outcome
