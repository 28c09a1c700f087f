"""How a rule finds earlier calls and their results, without handing them all to CEL."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from reviewer_proxy.core.calls import Call, matches
from reviewer_proxy.core.conversation import Step
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.core.outcome import Outcome
from reviewer_proxy.core.secrets.placeholders import REDACTED
from reviewer_proxy.reviewers.rules.arguments import ArgumentReader, fold, same

RESULT_FUNCTIONS = {"results", "latest"}

_Tools = str | list[str]
_Fields = dict[str, Any] | None
_USE = re.compile(r"\bcalls\b(?:\.exists\(\s*(\w+)\s*,)?")
_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


class ResultFunctions:
    """Searches in Python, so that CEL is handed only the results that the rule asks for."""

    def __init__(self, steps: Sequence[Step], reading: ArgumentReader) -> None:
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


class Need(NamedTuple):
    """What one `exists` asks of a call, as far as that is plain."""

    tools: list[str]
    #: The arguments that must equal the current call's.
    shared: list[str]

    def may_be_met(self, tool: str, earlier: dict[str, Any], current: dict[str, Any]) -> bool:
        for name in self.shared:
            one, other = earlier.get(name), current.get(name)
            if type(one) is type(other) is str and one not in (other, REDACTED):
                return False
        return all(tool == wanted for wanted in self.tools)


def needs_of(reading: ArgumentReader) -> list[Need] | None:
    """None where any call might matter."""
    needs = []
    for use in _USE.finditer(reading.code):
        parts = _conjuncts(reading.code[use.end() :]) if use[1] else None
        if parts is None or "args" in reading.loop_variables:
            return None
        tools = (re.fullmatch(rf'{use[1]}\.tool\s*==\s*"(\d+)"', part) for part in parts)
        names = [reading.strings[int(found[1])] for found in tools if found]
        equal = rf"{use[1]}\.args\.([A-Za-z_]\w*)\s*==\s*args\.\1"
        shared = [found[1] for part in parts if (found := re.fullmatch(equal, part))]
        needs.append(Need([name for name in names if "\\" not in name], shared))
    return needs


def _conjuncts(code: str) -> list[str] | None:
    """Of the text up to the bracket that closes it. None unless it is all one `&&`."""
    depth, outermost = 0, ""
    for character in code:
        depth += _DEPTH.get(character, 0)
        if depth < 0:
            break
        outermost += "(" if depth else character
    if "||" in outermost or "?" in outermost:
        return None
    return [part.strip() for part in outermost.split("&&")]
