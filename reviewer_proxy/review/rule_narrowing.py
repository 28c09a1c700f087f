"""Leaves out the earlier calls that cannot change a rule's answer.

Handing a call to CEL costs far more than looking at it here. This applies only where each use of
`calls` is `calls.exists(c, A && B && ...)`, so that a call which makes one part false adds nothing.
"""

import re
from typing import Any, NamedTuple

from reviewer_proxy.domain.placeholders import REDACTED
from reviewer_proxy.review.rule_reading import Reading

_USE = re.compile(r"\bcalls\b(?:\.exists\(\s*(\w+)\s*,)?")
_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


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


def needs_of(reading: Reading) -> list[Need] | None:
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
