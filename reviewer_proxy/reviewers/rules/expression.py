"""A piece of CEL, which is a rule's condition or a name's value: compiled, and checked on load."""

import re
from collections.abc import Mapping, Set
from typing import Any

import cel
from cel.stdlib import STDLIB_FUNCTIONS

from reviewer_proxy.config.settings import CelSource
from reviewer_proxy.core.errors import BadInput, SetupError
from reviewer_proxy.reviewers.rules.arguments import STRING_OR_COMMENT, ArgumentReader
from reviewer_proxy.reviewers.rules.history import RESULT_FUNCTIONS

VARIABLES = frozenset({"args", "tool", "method", "backend", "messages", "calls", "now"})
_TYPES = {"int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type"}
_NAMESPACES = {name.partition(".")[0] for name in STDLIB_FUNCTIONS if "." in name}
_TAKEN = VARIABLES | _TYPES | _NAMESPACES | {"true", "false", "null", "in"}
_FUNCTIONS = {name.rpartition(".")[2] for name in STDLIB_FUNCTIONS} | _TYPES | RESULT_FUNCTIONS
_FUNCTIONS |= {"size", "contains", "startsWith", "endsWith", "matches", "timestamp", "duration"}
_FUNCTIONS |= {"dyn", "getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek"}
_FUNCTIONS |= {"getDayOfYear", "getHours", "getMinutes", "getSeconds", "getMilliseconds"}
_FUNCTIONS |= {"value", "hasValue", "orValue"}  # Of what `first` and `last` give.
_METHOD_COMPARISON = re.compile(r'(?<![\w.])method\s*(?:[=!]=|in)\s*((?:\[|,|\s|"\d+")+)')
_TOOL_PATTERN = re.compile(r'\btool\.(?:startsWith|endsWith|contains|matches)\(\s*"(\d+)"')
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_TOKEN = re.compile(
    rf"{STRING_OR_COMMENT.pattern}|\.\s*\w+|(?P<name>\w+)\b(?!\s*\()|\w+", re.DOTALL
)
_UNDEFINED = re.compile(r"Undefined variable or function: '(\w+)'")
_RAISED = re.compile(r"BadInput: (.*)\. Check function")
_BRACKETED = re.compile(r"[(\[{][^()\[\]{}]*[)\]}]")


class Expression:
    def __init__(
        self, source: CelSource, names: Mapping[str, "Expression"], known: Set[str] = VARIABLES
    ) -> None:
        self._known = known
        self._origin = source.origin
        try:
            self.program = cel.compile(source.text)
        except ValueError as error:
            detail = str(error).partition("ERROR: <input>:")[2] or str(error)
            raise self.fault(f"not valid CEL, at {detail}") from None
        loop_variables = ArgumentReader(source.text).loop_variables
        if hidden := sorted(loop_variables & names.keys()):
            raise self.fault(f"`{hidden[0]}` is a name in [let]; call the loop variable otherwise")
        read = set(self.program.variables()) - (loop_variables - known)

        #: The names that it needs, each after those that it needs in turn.
        self.needs: dict[str, Expression] = {}
        self.variables = read - names.keys()
        self.functions = set(self.program.functions())
        for name in sorted(read & names.keys()):
            self.needs |= names[name].needs | {name: names[name]}
            self.variables |= names[name].variables
            self.functions |= names[name].functions
        #: With every name replaced by its value, so that a name hides nothing from `reading`.
        self.written_out: str = _TOKEN.sub(self._write_out, source.text).strip()
        self.reading = ArgumentReader(self.written_out)
        self._check(names)

    def library_functions(self) -> dict[str, Any]:
        """Only those that it calls, since each costs time on every evaluation."""
        library = STDLIB_FUNCTIONS.items()
        return {name: each for name, each in library if name.rpartition(".")[2] in self.functions}

    def run(self, scope: cel.Context, failed: Mapping[str, BadInput] | None = None) -> Any:
        """`failed` holds the names that have no value, with the cause of each."""
        try:
            return self.program.execute(scope)
        except KeyError as error:
            raise BadInput(f"it reads `{error.args[0]}`, which is missing") from None
        except TypeError:
            raise BadInput("a value that it reads has another type than it expects") from None
        except Exception as error:
            # CEL reports these two causes only as text.
            if (undefined := _UNDEFINED.match(str(error))) and failed and undefined[1] in failed:
                raise failed[undefined[1]] from None
            if raised := _RAISED.search(str(error)):
                raise BadInput(raised[1]) from None
            raise BadInput(f"it failed with {type(error).__name__} on these values") from None

    def fault(self, problem: str) -> SetupError:
        return SetupError(f"{self._origin}: {problem}")

    def _write_out(self, token: re.Match[str]) -> str:
        if token["name"] not in self.needs:
            return "" if token[0].startswith("//") else token[0]
        text = self.needs[token["name"]].written_out
        # Needless brackets would part a field from the literal that gives it its type.
        return text if _is_one_term(text) else f"({text})"

    def _check(self, names: Mapping[str, "Expression"]) -> None:
        if unknown := sorted(self.variables - self._known - _TYPES - _NAMESPACES):
            known = ", ".join([*sorted(self._known), *names])
            raise self.fault(f"unknown variable `{unknown[0]}`; here it can read {known}")
        if unknown := sorted(name for name in self.functions - _FUNCTIONS if name[0].isalpha()):
            raise self.fault(f"unknown function `{unknown[0]}`")
        for compared in _METHOD_COMPARISON.findall(self.reading.code):
            for index in re.findall(r"\d+", compared):
                if (method := self.reading.strings[int(index)]) != method.upper():
                    raise self.fault(f'methods are in upper case: write "{method.upper()}"')
        for index in _TOOL_PATTERN.findall(self.reading.code):
            if re.search(r"(?<!\\)[A-Z]", self.reading.strings[int(index)]):
                raise self.fault("tool names are in lower case here, so write the pattern so too")


def compile_names(sources: Mapping[str, CelSource]) -> dict[str, Expression]:
    """One file's [let]. Each name sees only those above it, so there can be no cycle."""
    names: dict[str, Expression] = {}
    for name, source in sources.items():
        if name in _TAKEN or not _IDENTIFIER.fullmatch(name):
            problem = "CEL has it already" if name in _TAKEN else "use letters, digits and _"
            raise SetupError(f"{source.origin}: `{name}` cannot be a name; {problem}")
        names[name] = Expression(source, names)
    return names


def _is_one_term(text: str) -> bool:
    text, found = STRING_OR_COMMENT.sub("_", text), 1
    while found:
        text, found = _BRACKETED.subn("_", text)
    return bool(re.fullmatch(r"-?\w+(\s*\.\w+)*", text))
