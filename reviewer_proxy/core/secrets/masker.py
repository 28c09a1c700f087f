"""Keeps credentials out of sight, in calls, in JSON and in any text."""

import itertools
import re
import secrets
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import msgspec

from reviewer_proxy.core import strict_json
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.core.secrets.commands import Command
from reviewer_proxy.core.secrets.echoes import Echoes, Source, source_of
from reviewer_proxy.core.secrets.marks import EVERYTHING, NO_MARKS, Marks
from reviewer_proxy.core.secrets.names import (
    CONTENTS,
    LABELS,
    Kind,
    Span,
    fits,
    is_mixed,
    is_path,
    is_target,
    kind_of,
    may_be_name,
    words_of,
)
from reviewer_proxy.core.secrets.placeholders import PLACEHOLDER, REDACTED, Placeholders, redacted
from reviewer_proxy.core.secrets.prose import answer_in, asked_for
from reviewer_proxy.core.secrets.text import may_hold_secrets, secrets_in, suspects_among

_T = TypeVar("_T")

_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|[^\s"{}\[\],:]+')
_OPENS_JSON = re.compile(r"\s*[{\[]")
_SUBSTITUTION = re.compile(r"\$\(|`")
#: Arguments of a browser's tools that say which field is filled in.
_FIELDS = ("selector", "locator", "element")
_ONE_FIELD = re.compile(r"""[\w#.-]+(\[\w+=["']?[\w-]+["']?\])?""")
_SCHEMA_WORDS = {"type", "$ref", "anyOf", "oneOf", "allOf"}
# Deeper than this, JSON inside a string is read as plain text.
_DEEPEST = 40
_MOST_WORDS = 50


def new_key() -> str:
    return f"rpk_{secrets.token_urlsafe(32)}"


class _Place(NamedTuple):
    """Where a value stands."""

    source: Source
    kind: Kind | None = None
    #: In a call: the tool's name, its marks, and the path from the top of its arguments.
    tool: str = ""
    marks: Marks = NO_MARKS
    path: str = ""
    is_marked_secret: bool = False
    is_target: bool = False
    depth: int = 0
    #: Whether the JSON here is the protocol's own, and not part of what somebody wrote.
    is_envelope: bool = False


class Masker:
    """Puts a placeholder for each secret, and leaves every other character as it was."""

    def __init__(
        self,
        placeholders: Placeholders = redacted,
        marks: Callable[[str, str], Marks] = lambda tool, namespace: NO_MARKS,
    ) -> None:
        """`marks` are for the calls that it comes across in a conversation."""
        self._placeholders = placeholders
        self._marks = marks
        self._targets: set[str] = set()
        self._count = 0
        self._is_first_pass = False
        self.echoes = Echoes()
        #: What the last text asked for. The next must be masked even if it looks harmless.
        self.asked: Kind | None = None

    def learn(self, work: Callable[[], _T]) -> _T:
        """Only notes the secrets that `work` comes across."""
        self._is_first_pass, self.asked = True, None
        try:
            return work()
        finally:
            self._is_first_pass, self.asked = False, None

    def throughout(self, work: Callable[[], _T]) -> _T:
        """`work` masks several texts. A secret that any of them reveals is masked in all."""
        count = self._count
        unchanged = self.learn(work)
        return work() if self.echoes or count != self._count else unchanged

    def arguments(self, tool: str, arguments: Any, marks: Marks) -> Any:
        return self._value(arguments, _Place("call", tool=tool, marks=marks))

    def value(self, value: Any) -> Any:
        return self._value(value, _Place("tool"))

    def text(self, text: str, source: Source = "tool") -> str:
        """Give it a conversation's texts in order, so that it knows an answer by its question."""
        asked, self.asked = self.asked, asked_for(text) if source == "tool" else None
        if asked and source == "user" and (answer := answer_in(text, asked)):
            return self._free_text(text, source, answer)
        return self._text(text, _Place(source))

    def document(self, data: bytes, has_marks: Callable[[bytes], bool] = lambda _: False) -> bytes:
        """Of any JSON. `has_marks` says whether a part of it may have an argument with a mark."""
        try:
            parts = list(map(bytes, msgspec.json.decode(data, type=list[msgspec.Raw])))
            frame = b"[%b]"
        except (msgspec.DecodeError, RecursionError):
            parts, frame = [data], b"%b"
        # Most of a long conversation has nothing to hide, and need not be parsed.
        suspects = suspects_among(parts) | set(filter(has_marks, parts))

        def work() -> list[bytes]:
            echoes = None if self._is_first_pass else self.echoes
            return [
                self._part(each)
                if each in suspects or self.asked or (echoes and echoes.may_be_in(each))
                else each
                for each in parts
            ]

        masked = self.throughout(work)
        return data if masked == parts else frame % b",".join(masked)

    def _part(self, data: bytes) -> bytes:
        text, place = data.decode(errors="replace"), _Place("tool", is_envelope=True)
        return (self._json(text, place) or self._free_text(text, "call")).encode()

    def _value(self, value: Any, place: _Place) -> Any:
        if isinstance(value, dict):
            return self._members(value, place)
        if isinstance(value, list):
            return self._items(value, place._replace(depth=place.depth + 1))
        if _is_secret(value, place) and not self._is_target(value, place):
            return self._hide(value, place.source)
        return self._text(value, place) if isinstance(value, str) else value

    def _members(self, members: dict[str, Any], place: _Place) -> dict[str, Any]:
        if place.is_envelope and source_of(members.get("role")) == "user":
            place = place._replace(source="user")
        masked = {}
        for name, value in members.items():
            inner = self._place_of(name, members, place)
            if inner.path and not inner.marks.visible.isdisjoint((inner.path, EVERYTHING)):
                masked[name] = self._visible(value)
            elif place.is_envelope and name in ("content", "text") and type(value) is str:
                masked[name] = self.text(value, place.source)
            else:
                masked[name] = self._value(value, inner)
        return masked

    def _place_of(self, name: str, members: dict[str, Any], outer: _Place) -> _Place:
        tool, depth = members.get("name"), outer.depth + 1
        if outer.is_envelope and type(tool) is str and name in ("arguments", "input"):
            marks = self._marks(tool, str(members.get("namespace") or ""))
            is_json = name == "arguments" and isinstance(members[name], str)
            return _Place("call", None, tool, marks, depth=depth, is_envelope=is_json)
        kind, marks = kind_of(name) or _implied_kind(name, members, outer), outer.marks
        path = f"{outer.path}.{name}".removeprefix(".") if any(marks) else ""
        names_a_thing = kind is not None and (
            path in marks.names or (kind != "password" and is_target(name, outer.tool, members))
        )
        if kind == "credential" and not names_a_thing and _sets_it(name, members, outer.tool):
            kind = "password"
        is_marked = outer.is_marked_secret or path in marks.secret
        source, tool, is_envelope = outer.source, outer.tool, outer.is_envelope
        return _Place(source, kind, tool, marks, path, is_marked, names_a_thing, depth, is_envelope)

    def _items(self, items: list[Any], place: _Place) -> list[Any]:
        masked, before, passwords = list[Any](), None, _passwords_in(items)
        for number, item in enumerate(items):
            if _is_pair(item) and (kind := kind_of(item[0])):  # As headers are often given.
                masked.append([item[0], self._value(item[1], place._replace(kind=kind))])
            elif (start := passwords.get(number)) is not None:
                masked.append(item[:start] + self._hide(item[start:], place.source))
            elif _follows_flag(before, item):
                masked.append(self._hide(item, place.source))
            else:
                masked.append(self._value(item, place))
            before = item
        return masked

    def _is_target(self, value: str | int, place: _Place) -> bool:
        """What a call acts on stays visible, in the results that name it too."""
        if place.is_marked_secret:
            return False
        if place.is_target and may_be_name(str(value)):
            self._targets.add(str(value))
            return True
        return place.kind != "password" and place.source != "call" and value in self._targets

    def _visible(self, value: Any) -> Any:
        data = msgspec.json.encode(value).decode()
        masked, count = PLACEHOLDER.subn(lambda found: self._hide(found[0], "tool"), data)
        return msgspec.json.decode(masked) if count else value

    def _text(self, text: str, place: _Place) -> str:
        inner = place._replace(is_envelope=False) if self._is_worth_parsing(text, place) else None
        return (inner and self._json(text, inner)) or self._free_text(text, place.source)

    def _is_worth_parsing(self, text: str, place: _Place) -> bool:
        if place.depth >= _DEEPEST or not _OPENS_JSON.match(text):
            return False
        if place.source == "call" and not place.is_envelope and _SUBSTITUTION.search(text):
            return False  # It may be JSON and a command at once.
        if place.marks.secret or holds_a_credential(place.tool):
            return True
        data = text.encode(errors="replace")
        return may_hold_secrets(data) or self.echoes.may_be_in(data)

    def _json(self, text: str, place: _Place) -> str | None:
        """Rewrites only the values that change, so that a rule reads the rest as it came."""
        try:
            value = strict_json.loads(text.encode(errors="replace"))
        except BadInput:
            return None
        if (masked := self._value(value, place)) == value:
            return text
        pairs = zip(_scalars(value), _scalars(masked), strict=True)

        def rewrite(found: re.Match[str]) -> str:
            old, new = next(pairs)
            return found[0] if old == new else msgspec.json.encode(new).decode()

        return _SCALAR.sub(rewrite, text)

    def _free_text(self, text: str, source: Source, *given: Span) -> str:
        if len(text) < 3:
            return text
        spans = [*given, *secrets_in(text, in_call=source == "call")]
        if self.echoes and not self._is_first_pass:
            echoes = self.echoes.find(text, source)
            spans += [(a, b) for a, b in echoes if text[a:b] not in self._targets]
        if "[redacted" in text:
            spans += [found.span() for found in PLACEHOLDER.finditer(text)]
        pieces, reached = [], 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if end > reached:
                start = max(start, reached)
                pieces += [text[reached:start], self._hide(text[start:end], source)]
                reached = end
        return "".join([*pieces, text[reached:]])

    def _hide(self, secret: str | int, source: Source) -> str:
        if (text := str(secret)) == REDACTED:
            return REDACTED
        self._count += 1
        scheme, _, rest = text.partition(" ")
        if scheme.lower() in ("bearer", "basic", "token") and rest and " " not in rest:
            return f"{scheme} {self._hide(rest, source)}"  # So that it equals the token alone.
        if not PLACEHOLDER.fullmatch(text):
            self.echoes.add(text, source)
        return REDACTED if self._is_first_pass else self._placeholders(secret)


def holds_a_credential(tool: str) -> bool:
    """Whether the tool is one such as `set_secret`, whose `value` is a secret."""
    return kind_of(tool) in ("password", "credential", "pin")


def _is_secret(value: Any, place: _Place) -> bool:
    if place.is_marked_secret:
        return type(value) in (str, int, float) and value not in ("", REDACTED)
    return fits(place.kind, value)


def _implied_kind(name: str, members: dict[str, Any], outer: _Place) -> Kind | None:
    """Of a value whose name is beside it or above it: `{"name": "DB_PASSWORD", "value": ...}`."""
    if name in ("value", "text") and (kind := _kind_of_field(members[name], members)):
        return kind
    if name.lower() not in CONTENTS:
        if outer.kind == "credential" and name.isupper():  # Environment variables.
            return "credential"
        is_map = outer.kind == "password" and _SCHEMA_WORDS.isdisjoint(members)
        return "token" if is_map and name.lower() not in (*LABELS, "user", "username") else None
    labels = (members.get(each) or members.get(each.title()) for each in LABELS)
    kinds = (kind_of(label) for label in labels if type(label) is str)
    if kind := next(filter(None, kinds), outer.kind):
        return kind
    return "password" if holds_a_credential(outer.tool) else None


def _kind_of_field(typed: Any, members: dict[str, Any]) -> Kind | None:
    """As in `{"selector": "#password", "value": ...}`."""
    field = next((members[each] for each in _FIELDS if type(members.get(each)) is str), "")
    if not field or is_path(str(typed)):
        return None
    # A longer selector can mention a password and still pick a terminal.
    is_sure = "selector" in members and _ONE_FIELD.fullmatch(field)
    return kind_of(field) if is_sure or not re.search(r"[\s;|]", str(typed)) else None


def _sets_it(name: str, members: dict[str, Any], tool: str) -> bool:
    """Whether it is the content of a secret that another argument names."""
    return "name" in members and holds_a_credential(tool) and words_of(name)[-1] in words_of(tool)


def _is_pair(item: Any) -> bool:
    return type(item) is list and len(item) == 2 and type(item[0]) is str and item[0][:1] != "-"


def _passwords_in(items: list[Any]) -> dict[int, int]:
    """Of a command given as a list: which items end in a password, and where that starts."""
    if not (1 < len(items) <= _MOST_WORDS and all(type(each) is str for each in items)):
        return {}
    line, ends = " ".join(items), itertools.accumulate(len(each) + 1 for each in items)
    spans = Command(line).passwords(line.encode("ascii", "replace"), in_call=True)
    lengths = {end + 1: end - start for start, end in spans}
    sizes = ((n, len(items[n]), lengths.get(end, 0)) for n, end in enumerate(ends))
    return {number: size - length for number, size, length in sizes if 0 < length <= size}


def _follows_flag(flag: Any, item: Any) -> bool:
    """As in `["mysql", "--password", "hunter2"]`."""
    if not (type(flag) is type(item) is str and flag.startswith("--")):
        return False
    return fits(kind_of(flag), item) and is_mixed(item) and not re.search(r"^-|[/;&|]", item)


def _scalars(value: Any) -> Iterator[Any]:
    """Keys and values, in the order in which they are written."""
    waiting = [value]
    while waiting:
        each = waiting.pop()
        if isinstance(each, dict):
            waiting += reversed(list(itertools.chain.from_iterable(each.items())))
        elif isinstance(each, list):
            waiting += reversed(each)
        else:
            yield each


def mask(data: bytes) -> bytes:
    return Masker().document(data) if may_hold_secrets(data) else data


def mask_text(text: str) -> str:
    return Masker().text(text, "call")
