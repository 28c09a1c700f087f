"""A contract that the operator wrote in CEL."""

import re
from collections.abc import Iterator

import cel

from reviewer_proxy.config.settings import CelSource
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.receipts.contracts import Returned
from reviewer_proxy.reviewers.rules.expression import Expression
from reviewer_proxy.reviewers.rules.history import RESULT_FUNCTIONS

_VARIABLES = {"result", "status", "args"}
_RESULT = re.compile(r"(?<![\w.])result\b(?:\.(\w+)\b(?!\s*\())?")


class WrittenContract:
    def __init__(self, expect: CelSource, message: str | None) -> None:
        self._expression = Expression(expect, {}, _VARIABLES)
        if unknown := self._expression.functions & RESULT_FUNCTIONS:
            raise self._expression.fault(f"a contract cannot call `{min(unknown)}`")
        self._functions = self._expression.library_functions()
        self._problem = message or f"`{' '.join(expect.text.split())}` does not hold"
        # Handing a value to CEL costs far more than evaluating, so it gets only what it names.
        fields = set(_RESULT.findall(expect.text))
        self._fields = None if "" in fields else fields

    def breaches(self, returned: Returned) -> Iterator[str]:
        variables = {"result": returned.having(self._fields), "status": returned.outcome.status}
        if "args" in self._expression.variables:
            variables["args"] = returned.call.arguments
        try:
            holds = self._expression.run(cel.Context(variables, self._functions)) is True
        except (BadInput, ValueError):
            holds = False  # The result lacks what the operator expects of it.
        if not holds:
            yield self._problem
