"""A call's result, parsed no further than its contracts need."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any, Protocol

import msgspec

from reviewer_proxy.domain.calls import Call
from reviewer_proxy.domain.outcome import Outcome

#: In a path: each item of a list, or each value of a map whose keys are identifiers.
EACH = "*"
Path = tuple[str, ...]

_IDENTIFIER = re.compile(r"\d{3}|\w@|\s|.{41}|(?:[_.-][^_.-]+){5}")
_TOP_LEVEL = msgspec.json.Decoder(dict[str, msgspec.Raw])


class Returned(msgspec.Struct, frozen=True, dict=True):
    call: Call
    outcome: Outcome
    #: The outcome's text, in UTF-8.
    data: bytes

    def having(self, fields: Collection[str] | None) -> Any:
        """The result's value. Of an object, only these fields are parsed."""
        if fields is None or EACH in fields or self._fields is None:
            return self._value
        try:
            return {k: msgspec.json.decode(self._fields[k]) for k in fields if k in self._fields}
        except (msgspec.DecodeError, RecursionError):
            return self.outcome.text

    @cached_property
    def _value(self) -> Any:
        return self.outcome.value

    @cached_property
    def _fields(self) -> dict[str, msgspec.Raw] | None:
        try:
            return _TOP_LEVEL.decode(self.data)
        except (msgspec.DecodeError, RecursionError):
            return None


class Contract(Protocol):
    def breaches(self, returned: Returned) -> Iterator[str]:
        """Each broken property, in words that quote nothing from the result."""


def values_at(value: Any, path: Path) -> Iterator[Any]:
    if not path:
        yield value
    elif path[0] == EACH and isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from values_at(item, path[1:])
    elif isinstance(value, dict) and path[0] in value:
        yield from values_at(value[path[0]], path[1:])


def named(path: Path) -> str:
    return f"`{'.'.join(path)}`" if path else "the result"


def is_identifier(key: str) -> bool:
    """Whether a key is data, so that its object is a map."""
    return bool(_IDENTIFIER.search(key))


def scalars(values: Iterator[Any]) -> set[str]:
    """As backends take them: in any letter case, and a number the same as its text."""
    plain = (each for each in values if type(each) in (str, int, float) and each != "")
    return {str(each).removesuffix(".0").strip().casefold() for each in plain}


def by_path(value: Any) -> dict[Path, set[str]]:
    """Each path inside a value, with the scalars that lie there."""
    found: dict[Path, list[Any]] = defaultdict(list)
    waiting: list[tuple[Path, Any]] = [((), value)]
    while waiting:
        path, each = waiting.pop()
        if isinstance(each, dict):
            waiting += [((*path, EACH if is_identifier(k) else k), v) for k, v in each.items()]
        elif isinstance(each, list):
            waiting += [((*path, EACH), item) for item in each]
        else:
            found[path].append(each)
    return {path: plain for path, each in found.items() if (plain := scalars(iter(each)))}
