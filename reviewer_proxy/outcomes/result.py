"""A call's result, parsed no further than its contracts need."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any, Protocol

import msgspec

from reviewer_proxy.domain.calls import Call
from reviewer_proxy.domain.outcome import Outcome

#: In a path: each item of a list, or each value of a map whose keys are identifiers.
EACH = "*"
Path = tuple[str, ...]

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
        return {k: msgspec.json.decode(self._fields[k]) for k in fields if k in self._fields}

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
