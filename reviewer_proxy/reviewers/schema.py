"""Rejects calls that cannot be read, that name no tool, or that break their tool's schema."""

import difflib
import itertools
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, TypeVar

import jsonschema_rs
import msgspec

from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.log import get_logger
from reviewer_proxy.core.reviewer import Context
from reviewer_proxy.core.schema import Schema
from reviewer_proxy.core.toolset import Tool, ToolSet
from reviewer_proxy.core.verdict import Verdict
from reviewer_proxy.prompting.feedback import CORRECT_IT, feedback
from reviewer_proxy.reviewers.check import Check

_V = TypeVar("_V")

_MOST_ERRORS = 5
_MOST_OPTIONS = 20


class SchemaCheck(Check):
    name = "schema"

    def applies(self, call: Call, context: Context) -> bool:
        """No setting lets an unreadable or undeclared call through."""
        return True

    def objection(self, call: Call, before: tuple[Call, ...], context: Context) -> Verdict | None:
        toolset = context.toolset
        tool = toolset.find(call)
        if call.fault:
            similar = [] if tool else _similar(call.name, toolset)
            problem = f"The call cannot be read: {call.fault}"
            return self.revise(feedback(problem, CORRECT_IT, similar))
        if tool is None:
            if not toolset.closed:
                return None
            advice = "Use one of your tools by its exact name, or answer in text if none fits."
            similar = _similar(call.name, toolset)
            return self.revise(feedback("There is no tool of that name", advice, similar))
        if not super().applies(call, context):
            return None

        problems = _problems(tool.name, tool.parameters, call.arguments)
        if call.body:
            problems += _problems(tool.name, tool.bodies[call.body.media_type], call.body.value)
        if not problems:
            return None
        problem = f"The arguments do not fit the tool's schema: {'; '.join(problems)}"
        advice = f"{CORRECT_IT} If you lack a value, look it up or ask the user."
        return self.revise(feedback(problem, advice))


class ArgumentNamesCheck(Check):
    """Rejects arguments that a function never declared.

    JSON Schema lets them by, but the function then either fails or ignores what was meant.
    """

    name = "arguments"

    def objection(self, call: Call, before: tuple[Call, ...], context: Context) -> Verdict | None:
        tool = context.toolset.find(call)
        # An HTTP request is built by code, which may add what the model never saw.
        if tool is None or tool.method or not context.toolset.closed:
            return None
        schema, unknown = tool.parameters, _unknown_names(call, tool)
        if not unknown:
            return None
        problem = f"The tool has no argument {_listed(sorted(unknown))}"
        return self.revise(feedback(problem, f"It takes {_listed(list(schema.properties))}."))


def fits(call: Call, toolset: ToolSet) -> bool:
    """Whether a function's call would pass both of these checks."""
    tool = toolset.find(call)
    return bool(
        tool
        and not _unknown_names(call, tool)
        and not _problems(tool.name, tool.parameters, call.arguments)
    )


def _unknown_names(call: Call, tool: Tool) -> set[str]:
    schema = tool.parameters
    unknown = call.arguments.keys() - schema.properties.keys()
    if not unknown or not schema.properties or _is_open(schema):
        return set()
    return unknown if _validator(tool.name, schema.text) else set()


def _is_open(schema: Schema) -> bool:
    keywords = ("additionalProperties", "patternProperties", "unevaluatedProperties", "if")
    return any(schema.get(keyword) is not None for keyword in (*keywords, "dependentSchemas"))


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names[:_MOST_OPTIONS])


def _similar(name: str, toolset: ToolSet) -> list[str]:
    spelled = {known.lower(): known for known in toolset.tools}
    return [spelled[n] for n in difflib.get_close_matches(name.lower()[:100], spelled, cutoff=0.5)]


def _problems(tool: str, schema: Schema, value: Any) -> list[str]:
    validator = _validator(tool, schema.text)
    if validator is None or validator.is_valid(value):
        return []
    errors = itertools.islice(validator.iter_errors(value), _MOST_ERRORS)
    return [_explain(e) for e in map(innermost, errors)]


@lru_cache(maxsize=4096)
def _validator(tool: str, text: bytes) -> jsonschema_rs.Validator | None:
    return compiled(jsonschema_rs.validator_for, tool, text)


def compiled(make: Callable[..., _V], tool: str, text: bytes) -> _V | None:
    """None for a broken schema, which is the operator's problem and blocks nothing."""
    schema = msgspec.json.decode(text)
    try:
        if not isinstance(schema, dict | bool):
            raise ValueError("a schema must be an object")
        return make(schema, offline=True, validate_formats=False, mask="the value")
    except ValueError as error:
        get_logger().warning("broken schema is not checked", tool=tool, cause=_cause(error))
        return None


def broken_schemas(tool: Tool) -> Iterator[str]:
    """Why any of its arguments cannot be checked."""
    for schema in (tool.parameters, *tool.bodies.values()):
        try:
            jsonschema_rs.validator_for(schema.node, offline=True)
        except ValueError as error:
            yield _cause(error)


def _cause(error: ValueError) -> str:
    place = "/".join(map(str, getattr(error, "instance_path", ())))
    return ": ".join(filter(None, (place, str(error).partition("\n")[0][:200])))


def innermost(error: jsonschema_rs.ValidationError) -> jsonschema_rs.ValidationError:
    match error.kind:
        case jsonschema_rs.ValidationErrorKind.AnyOf([[first, *_], [other]]) if (
            other.kind.name == "type"
        ):
            return innermost(first)  # An optional value: the other branch only allows null.
    return error


def _explain(error: jsonschema_rs.ValidationError) -> str:
    message = error.message
    match error.kind:
        case jsonschema_rs.ValidationErrorKind.Enum(options):
            allowed = msgspec.json.encode(options[:_MOST_OPTIONS]).decode()
            message = f"must be one of {allowed}{' and more' if options[_MOST_OPTIONS:] else ''}"
    place = ".".join(map(str, error.instance_path))
    return f"`{place}` {message.removeprefix('the value ')}" if place else message
