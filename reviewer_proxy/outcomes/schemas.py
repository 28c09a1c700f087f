"""Holds a result to a JSON Schema, whether a tool declares it or it was mined."""

import itertools
from collections.abc import Iterator
from functools import lru_cache

import jsonschema_rs
import msgspec

from reviewer_proxy.domain.schema import Schema
from reviewer_proxy.outcomes.result import EACH, Path, Returned, named
from reviewer_proxy.review.schema import compiled, innermost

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
