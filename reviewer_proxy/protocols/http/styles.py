"""Values in paths, queries and forms: text on the wire, typed by their schema and OpenAPI style."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from reviewer_proxy.core import strict_json
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.core.schema import Schema

#: A form's values are text, except that an uploaded file is described by an object.
Pairs = list[tuple[str, Any]]

_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|"}
_BOOLEANS = dict.fromkeys(("true", "1", "yes", "on", "t", "y"), True)
_BOOLEANS |= dict.fromkeys(("false", "0", "no", "off", "f", "n"), False)
# A blank field of these types is one that was left out.
_NEVER_BLANK = ("integer", "number", "boolean")
_INTEGER = re.compile(r"-?\d{1,100}", re.ASCII)
_NUMBER = re.compile(r"-?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_BRACKETED = re.compile(r"([^\[\]]+)((?:\[[^\[\]]*\]){1,20})")


class Parameter(msgspec.Struct, frozen=True):
    schema: Schema
    style: str = "form"
    explode: bool = True

    @property
    def separator(self) -> str:
        return "." if self.style == "label" and self.explode else _SEPARATORS.get(self.style, ",")

    @property
    def spreads(self) -> bool:
        """Whether each item or property travels as a field of its own."""
        return self.explode and self.style not in ("simple", "label")


def form_parameters(schema: Schema) -> dict[str, Parameter]:
    return {name: Parameter(field) for name, field in schema.properties.items()}


def read_fields(
    pairs: Pairs, parameters: Mapping[str, Parameter]
) -> tuple[dict[str, Any], set[str]]:
    """The values by name, and the undeclared names that came more than once."""
    grouped: dict[str, list[Any]] = {}
    structures: dict[str, Any] = {}
    for name, text in pairs:
        if name not in parameters and (place := _place(name, parameters)):
            _insert(structures, place, text)
        else:
            grouped.setdefault(name, []).append(text)

    values = {name: _typed(tree, parameters[name].schema) for name, tree in structures.items()}
    repeated = set()
    for name, texts in grouped.items():
        parameter = parameters.get(name)
        if name in values:
            raise _given_twice(name)
        if parameter is None:
            values[name] = texts if texts[1:] else texts[0]
            repeated.update([name] if texts[1:] else [])
        elif parameter.spreads and "array" in parameter.schema.types:
            values[name] = _typed(texts, parameter.schema)
        elif texts[1:]:
            raise _given_twice(name)
        elif texts[0] != "" or parameter.schema.types.isdisjoint(_NEVER_BLANK):
            values[name] = read_value(texts[0], parameter)
    return values, repeated


def read_value(text: Any, parameter: Parameter) -> Any:
    """A value that travels as one piece of text."""
    schema = parameter.schema
    if not isinstance(text, str):
        return text
    if parameter.style == "json" or ("object" in schema.types and text.startswith("{")):
        return strict_json.loads(text.encode())
    if parameter.style == "label":
        text = text.removeprefix(".")
    parts = text.split(parameter.separator) if text else []
    if "array" in schema.types:
        return _typed(parts, schema)
    if "object" in schema.types:
        if parameter.explode:
            parts = [half for part in parts for half in part.split("=", 1)]
        if len(set(parts[::2])) * 2 == len(parts):
            return _typed(dict(zip(parts[::2], parts[1::2], strict=True)), schema)
    return _typed(text, schema)


def write_fields(name: str, value: Any, parameter: Parameter) -> Pairs:
    if value is None:
        return []
    if parameter.style == "deepObject" and isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [pair for k, v in items for pair in write_fields(f"{name}[{k}]", v, parameter)]
    if parameter.spreads and isinstance(value, list):
        return [(name, _text(item)) for item in value]
    if parameter.spreads and isinstance(value, dict):
        return [(key, _text(item)) for key, item in value.items()]
    return [(name, write_value(value, parameter))]


def write_value(value: Any, parameter: Parameter) -> str:
    if parameter.style == "json":
        return strict_json.dumps(value).decode()
    if isinstance(value, dict):
        joiner = "=" if parameter.explode else parameter.separator
        value = [f"{key}{joiner}{_text(item)}" for key, item in value.items()]
    text = parameter.separator.join(map(_text, value if isinstance(value, list) else [value]))
    return f".{text}" if parameter.style == "label" else text


def as_number(text: str) -> int | float | None:
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if len(text) < 400 and _NUMBER.fullmatch(text) else None


def as_boolean(text: str) -> bool | None:
    return _BOOLEANS.get(text.lower())


def _text(value: Any) -> str:
    return value if isinstance(value, str) else strict_json.dumps(value).decode()


def _typed(value: Any, schema: Schema) -> Any:
    """Text that does not fit its type stays text, for the schema check to report."""
    if isinstance(value, dict) and "array" in schema.types:
        value = list(value.values())
    if isinstance(value, list):
        return [_typed(item, schema.items) for item in value]
    if isinstance(value, dict):
        if "string" in schema.types and "filename" in value:
            return f"{value['filename']} {value.get('content')}"
        return {key: _typed(item, schema.field(key)) for key, item in value.items()}
    return _typed_text(value, schema) if isinstance(value, str) else value


def _typed_text(text: str, schema: Schema) -> Any:
    options = schema.get("enum") or ([schema.get("const")] if schema.get("const") else [])
    for option in options if isinstance(options, list) else ():
        if _text(option) == text:
            return option
    if "string" in schema.types and not options:
        return text
    number = as_number(text)
    if number is not None and not schema.types.isdisjoint(("integer", "number")):
        return number
    boolean = as_boolean(text)
    return boolean if boolean is not None and "boolean" in schema.types else text


def _place(name: str, parameters: Mapping[str, Parameter]) -> list[str] | None:
    """Where a field belongs inside a declared object or array, as `filter[size]` does."""
    if (found := _BRACKETED.fullmatch(name)) and found[1] in parameters:
        return [found[1], *found[2][1:-1].split("][")]
    for owner, parameter in parameters.items():
        if parameter.style == "form" and parameter.explode and name in parameter.schema.properties:
            return [owner, name]
    return None


def _insert(tree: dict[str, Any], place: list[str], text: Any) -> None:
    *branches, leaf = place
    for key in branches:
        tree = tree.setdefault(key or str(len(tree)), {})
        if not isinstance(tree, dict):
            raise _given_twice(place[0])
    leaf = leaf or str(len(tree))
    if leaf in tree:
        raise _given_twice(place[0])
    tree[leaf] = text


def _given_twice(name: str) -> BadInput:
    return BadInput(f"the argument `{name}` is given twice")
