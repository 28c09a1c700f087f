"""Holds a result to a contract: a schema that its tool declares, or one that was mined."""

import itertools
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property, lru_cache
from typing import Any, Protocol

import jsonschema_rs
import msgspec

from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.errors import SetupError
from reviewer_proxy.core.outcome import Outcome
from reviewer_proxy.core.schema import Schema
from reviewer_proxy.reviewers.schema import compiled, innermost

#: In a path: each item of a list, or each value of a map whose keys are identifiers.
EACH = "*"
Path = tuple[str, ...]

_IDENTIFIER = re.compile(r"\d{3}|\w@|\s|.{41}|(?:[_.-][^_.-]+){5}")
_TOP_LEVEL = msgspec.json.Decoder(dict[str, msgspec.Raw])
_MOST_ERRORS = 20
# The validator's own words for these would quote the result, or other people's.
_PROBLEMS = {
    "enum": "is none of the expected values",
    "const": "is not the expected value",
    "pattern": "is not in the expected form",
    "not": "holds a value that it never should",
    "uniqueItems": "has duplicates",
    "additionalProperties": "has unexpected fields",
    "unevaluatedProperties": "has unexpected fields",
    "propertyNames": "has unexpected fields",
    "additionalItems": "has unexpected items",
    "unevaluatedItems": "has unexpected items",
}
#: Among recoveries: those for a failure of no known kind.
ANY_FAILURE = "any"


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


class SchemaContract(msgspec.Struct, frozen=True):
    schema: Schema

    def breaches(self, returned: Returned) -> Iterator[str]:
        validator = _validator(returned.call.name, self.schema.text)
        if validator is None:
            return
        try:
            yield from self._errors(validator, returned.data)
        except ValueError as error:
            if "recursion" in str(error):
                return  # Too deep to be checked, which does not make it wrong.
            # A result in plain text is held to the schema as a string.
            text = returned.outcome.text
            problems = list(self._errors(validator, msgspec.json.encode(text)))
            if problems and "string" not in self.schema.types:
                problems = ["the result is not valid JSON" if text else "the result is empty"]
            yield from problems

    def _errors(self, validator: jsonschema_rs.JsonTextValidator, data: bytes) -> Iterator[str]:
        if not validator.is_valid(data):
            errors = itertools.islice(validator.iter_errors(data), _MOST_ERRORS)
            yield from (self._explain(innermost(error)) for error in errors)

    def _explain(self, error: jsonschema_rs.ValidationError) -> str:
        path = self._declared(error.instance_path)
        match error.kind:
            case jsonschema_rs.ValidationErrorKind.Required(name):
                return f"{named((*path, str(name)))} is missing"
            case kind if kind.name.startswith("min") and error.instance in ("", [], {}):
                return f"{named(path)} is empty"
        problem = _PROBLEMS.get(error.kind.name) or error.message.removeprefix("the value ")
        return f"{named(path)} {problem}"

    def _declared(self, steps: list[str | int]) -> Path:
        """Keys that the schema does not name are the result's own text."""
        path, schema = [], self.schema
        for step in steps:
            is_named = step in schema.properties
            path.append(str(step) if is_named else EACH)
            schema = schema.field(str(step)) if is_named else schema.members
        return tuple(path)


@lru_cache(maxsize=4096)
def _validator(tool: str, text: bytes) -> jsonschema_rs.JsonTextValidator | None:
    return compiled(jsonschema_rs.JsonTextValidator, tool, text)


class Echo(msgspec.Struct, frozen=True, order=True):
    """The result repeats an argument: in `every` value at the path, or else among them."""

    argument: Path
    path: Path
    every: bool


class Mined(msgspec.Struct, frozen=True, dict=True, omit_defaults=True):
    schema: dict[str, Any] = {}
    echoes: list[Echo] = []
    #: By kind of failure, the tools that were called next in traces that ended well.
    recoveries: dict[str, list[str]] = {}

    def breaches(self, returned: Returned) -> Iterator[str]:
        yield from self._contract.breaches(returned)
        for echo in self.echoes:
            value = returned.having(echo.path[:1] or None)
            given = scalars(values_at(returned.call.arguments, echo.argument))
            found = scalars(values_at(value, echo.path))
            if given and found and not echoes(given, found, every=echo.every):
                yield f"{named(echo.path)} does not match the argument {named(echo.argument)}"

    def recovery_from(self, outcome: Outcome) -> list[str]:
        return self.recoveries.get(failure_kind(outcome)) or self.recoveries.get(ANY_FAILURE, [])

    @cached_property
    def _contract(self) -> SchemaContract:
        return SchemaContract(Schema(self.schema))


def parse_mined(text: str, origin: object) -> dict[str, Mined]:
    """By `BACKEND/TOOL`, or by a tool's bare name for any backend."""
    try:
        return msgspec.json.decode(text, type=dict[str, Mined])
    except msgspec.DecodeError as error:
        raise SetupError(f"{origin}: not mined contracts: {error}") from None


def echoes(given: set[str], found: set[str], *, every: bool) -> bool:
    return given == found if every else given <= found


def failure_kind(outcome: Outcome) -> str:
    """The same for errors that differ only in numbers and identifiers, and holding none."""
    words = re.findall(r"(?<!\S)[a-z]+(?=[\s:,.]|$)", (outcome.text or "")[:400].lower())
    return f"{zlib.crc32(' '.join([str(outcome.status), *words[:12]]).encode()):08x}"
