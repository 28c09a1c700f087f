"""Presents a call's arguments as a rule expects them, so that no spelling gets around the rule.

CEL finds `"true" == true` false, and `has(args.force)` false of `Force`, while many backends
take both. So each field is read as the type that the rule compares it with, and a field that
cannot be is refused. The CEL library shows no syntax tree; the rule's text is matched instead.
"""

import contextlib
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from reviewer_proxy.core import strict_json
from reviewer_proxy.core.calls import EVERY_ARGUMENT, WHOLE_BODY, Call, leaves
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.core.outcome import Outcome
from reviewer_proxy.core.secrets.placeholders import PLACEHOLDER, REDACTED
from reviewer_proxy.protocols.http.styles import as_boolean, as_number

STRING_OR_COMMENT = re.compile(
    r"""//[^\n]*|(?:\b[rR])?("{3}|'{3}|"|')((?:\\.|(?!\1).)*)\1""", re.DOTALL
)
# In the patterns below, strings have been replaced by their quoted index.
_FIELD = r"(?<![\w.])(?P<path>[A-Za-z_][\w.\[\]]*\.(?P<field>\w+))\b(?!\s*[(.\[])"
_LITERAL = r'(?P<literal>"\d+"|-?\d[\d.]*|true\b|false\b)'
_COMPARED = (
    re.compile(rf"{_FIELD}\s*(?:[=!]=|[<>]=?|in\s*\[)\s*{_LITERAL}"),
    re.compile(rf"(?<![\w.]){_LITERAL}\s*(?:[=!]=|[<>]=?)\s*{_FIELD}"),
)
_TESTED = (
    re.compile(rf"(?:^|&&|\|\||!)\s*{_FIELD}\s*(?=$|&&|\|\||[?)])"),
    re.compile(rf"\(\s*{_FIELD}\s*(?=&&|\|\||\?)"),
)
_ORDERED = (re.compile(rf"{_FIELD}\s*[<>*/-]"), re.compile(rf"[<>*/-]=?\s*{_FIELD}"))
_ARGS = re.compile(r"(\.)?\bargs\b(?:\.(\w+)\b(?!\s*\())?")

_MEMBER = re.compile(rf"{_LITERAL}\s+in\s+(?P<owner>[\w.]+)\.(?P<field>\w+)\b(?!\s*[(.\[])")
_LOOP = re.compile(
    r"([\w.]*\.)?(\w*)\.(?:all|exists|exists_one|existsOne|map|filter)\(\s*(\w+)\s*,"
)
_IN_RESULT = re.compile(r"(?!args\b).*\.result\b")
_GUARDED = re.compile(r"\bhas\([\w.]*\.(\w+)\)")
_LOOKED_INTO = (
    re.compile(r"\.(\w+)\s*\.(?!(?:contains|startsWith|endsWith)\(\s*[A-Za-z_])\w+\("),
    re.compile(r"\.(\w+)\s*[<>]|[<>]=?\s*[\w.]*\.(\w+)"),
    re.compile(r"\b(?:size|int|double)\((?:[^()]|\([^()]*\))*\.(\w+)\)"),
)
_ITEMS = "items_of__"

_T = TypeVar("_T")
_Cast = Callable[[str, Any], Any]


class ArgumentReader:
    def __init__(self, expression: str) -> None:
        self.strings: list[str] = []
        code = STRING_OR_COMMENT.sub(self._set_aside, expression)
        code = re.sub(r'\[\s*"(\d+)"\s*\]', lambda m: self._as_field(code, m), code)
        self.code = re.sub(r'"(\d+)"\s+in\s+args\b(?![.\[])', r"has(args.\1)", code)

        uses = _ARGS.findall(self.code)
        self._whole = any(not field for _, field in uses)
        self._top = {self._name(field) for _, field in uses if field}
        #: The arguments of the call itself that the rule names.
        self.arguments = {self._name(field) for dot, field in uses if field and not dot}
        self._reads_call = any(not dot for dot, _ in uses)
        self.loop_variables = {variable for *_, variable in _LOOP.findall(self.code)}
        without_decimals = re.sub(r"(?<![\w.\])])\d*\.\d+", "", self.code)
        fields = re.findall(r"\.(\w+)\b(?!\s*\()", without_decimals)
        self._fields = set(map(self._name, fields))
        guarded = [] if re.search(r"\bnull\b", self.code) else _GUARDED.findall(self.code)
        self._guarded = set(map(self._name, guarded))
        self._spellings = {fold(name): name for name in self._fields}
        self._casts = self._infer_casts()
        looks = (found for pattern in _LOOKED_INTO for found in pattern.finditer(without_decimals))
        self._looked_into = {self._name(name) for found in looks for name in found.groups() if name}

    def read(self, call: Call) -> dict[str, Any]:
        """Raises BadInput where the backend might read these arguments in another way."""
        if not self._reads_call:
            return {}
        if EVERY_ARGUMENT in call.unclear and not (
            self.arguments == {WHOLE_BODY} <= call.arguments.keys()
        ):
            raise BadInput("the body is not a JSON object or a form, sent with its Content-Type")
        mine = {fold(name) for name in self.arguments}
        for name in call.unclear:
            if self._whole or fold(name) in mine:
                raise BadInput(f"`{name}` is given twice, or where the tool does not take it")
        wanted = {n: v for n, v in call.arguments.items() if self._whole or fold(n) in mine}
        read: dict[str, Any] = self._walk(wanted)
        return read

    def read_earlier(self, call: Call, current: dict[str, Any]) -> dict[str, Any]:
        """An earlier call's arguments, typed like the current ones where they are the same."""
        earlier = {
            name: current[name] if name in current and same(current[name], value) else value
            for name, value in call.arguments.items()
            # What the store redacted is unknown, so a rule that needs it must fail.
            if (self._whole or name in self._top) and value != REDACTED
        }
        return self._unless_masked(earlier) if call.is_stored else earlier

    def result_of(self, outcome: Outcome) -> Any:
        is_masked = "[redacted" in (outcome.text or "")
        return self._unless_masked(outcome.value) if is_masked else outcome.value

    def _unless_masked(self, value: _T) -> _T:
        """A placeholder can say what it equals, but not how its secret begins or how long it is."""
        for name, leaf, _ in leaves(value) if self._looked_into else ():
            if name in self._looked_into and type(leaf) is str and PLACEHOLDER.fullmatch(leaf):
                raise BadInput(f"it looks into `{name}`, a secret that was not kept")
        return value

    def _walk(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._walk(item) for item in value]
        if not isinstance(value, dict):
            return value
        read = {}
        for name, item in value.items():
            if name not in self._fields and (spelling := self._spellings.get(fold(name))):
                raise BadInput(f"`{spelling}` must be spelt exactly so")
            if item is not None:
                read[name] = self._cast(name, item)
            elif not (name in self._guarded and name in self._casts):
                read[name] = None  # Else null is how a strict schema leaves an option out.
        return read

    def _cast(self, name: str, value: Any) -> Any:
        if cast := self._casts.get(name):
            return cast(name, value)
        if (cast := self._casts.get(_ITEMS + name)) and not isinstance(value, dict):
            return [cast(name, item) for item in (value if isinstance(value, list) else [value])]
        return self._walk(value)

    def _infer_casts(self) -> dict[str, _Cast]:
        # `1 in args.ids` and `args.ids.exists(i, i == 1)` both compare the items of `ids`.
        code = _MEMBER.sub(rf"\g<literal> == \g<owner>.{_ITEMS}\g<field>", self.code)
        # Each within its own brackets, last first: two loops may have the same variable.
        for loop in reversed(list(_LOOP.finditer(code))):
            owner, field, variable = loop.groups()
            if owner:
                start, end = loop.end(), _closing_bracket(code, loop.end())
                bare = rf"(?<![\w.]){variable}\b(?!\s*[.\[,])"
                body = re.sub(bare, f"{owner}{_ITEMS}{field}", code[start:end])
                code = code[:start] + body + code[end:]

        def fields(*patterns: re.Pattern[str]) -> list[re.Match[str]]:
            found = (each for pattern in patterns for each in pattern.finditer(code))
            return [each for each in found if not _IN_RESULT.match(each["path"])]

        casts: dict[str, _Cast] = {
            self._name(each["field"]): _number_if_it_is for each in fields(*_ORDERED)
        }
        kinds: dict[str, set[_Cast]] = {}
        for each in fields(*_COMPARED, *_TESTED):
            first = each.groupdict().get("literal", "true")[0]
            cast = _text if first == '"' else _boolean if first in "tf" else _number
            kinds.setdefault(self._name(each["field"]), set()).add(cast)
        return casts | {name: self._any_of(found) for name, found in kinds.items()}

    def _any_of(self, casts: set[_Cast]) -> _Cast:
        """For a field that the rule compares with literals of several types."""

        def cast(name: str, value: Any) -> Any:
            for each in (_number, _boolean):
                if each in casts and value not in self.strings:
                    with contextlib.suppress(BadInput):
                        return each(name, value)
            return _text(name, value)

        return cast if len(casts) > 1 else next(iter(casts))

    def _set_aside(self, found: re.Match[str]) -> str:
        if found[1] is None:
            return ""
        self.strings.append(found[2])
        return f'"{len(self.strings) - 1}"'

    @staticmethod
    def _as_field(code: str, index: re.Match[str]) -> str:
        """`args["x"]` becomes a field, and the list in `in ["x"]` stays a list."""
        follows_value = re.search(r"[\w\])]$(?<!\bin)", code[: index.start()])
        return f".{index[1]}" if follows_value else index[0]

    def _name(self, field: str) -> str:
        return self.strings[int(field)] if field.isdigit() else field


def _closing_bracket(code: str, start: int) -> int:
    depth = 1
    for position in range(start, len(code)):
        depth += {"(": 1, ")": -1}.get(code[position], 0)
        if not depth:
            return position
    return len(code)


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Frameworks variously ignore case, padding, `[]` suffixes and the kind of separator."""
    return re.sub(r"[\s_.-]", "", name.partition("[")[0]).casefold()


def same(one: Any, other: Any) -> bool:
    """Whether one is text that spells the other."""
    if isinstance(one, str) == isinstance(other, str):
        return False
    text, value = (one, other) if isinstance(one, str) else (other, one)
    return text.lower() == str(value).lower() or as_number(text) == value is not None


def _number_if_it_is(name: str, value: Any) -> Any:
    number = as_number(value) if isinstance(value, str) else None
    return value if number is None else number


def _number(name: str, value: Any) -> Any:
    number = _number_if_it_is(name, value)
    if type(number) not in (int, float):
        raise BadInput(f"`{name}` must be a number")
    return number


def _boolean(name: str, value: Any) -> bool:
    boolean = as_boolean(str(value))
    if boolean is None:
        raise BadInput(f"`{name}` must be true or false")
    return boolean


def _text(name: str, value: Any) -> str:
    if isinstance(value, dict | list):
        raise BadInput(f"`{name}` must be a single value")
    return value if isinstance(value, str) else strict_json.dumps(value).decode()
