"""Python values as JSON. What cannot be shown whole is refused, so no review sees less."""

import base64
import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from decimal import Decimal
from enum import Enum
from typing import Any

import msgspec
import pydantic
import pydantic_core

from reviewer_proxy.core.errors import BadInput


def to_json(value: object, where: str) -> Any:
    """Serialisers are not trusted with this: they skip fields, and write NaN as null."""
    try:
        return _plain(value, where)
    except RecursionError:
        raise BadInput(f"`{where}` contains itself, or is nested too deeply") from None


def encode(value: object) -> bytes:
    try:
        return _ENCODER.encode(value)
    except (UnicodeEncodeError, TypeError, RecursionError) as error:
        raise BadInput(f"the request cannot be written as JSON: {error}") from None


def as_text(result: object) -> str | None:
    """None for a result that is neither text nor data."""
    try:
        plain = to_json(result, "result")
        return plain.encode(errors="replace").decode() if type(plain) is str else _text(plain)
    except BadInput:
        return None


def _text(plain: object) -> str:
    return encode(plain).decode()


def _plain(value: Any, where: str) -> Any:
    match value:
        case Enum():
            return _plain(value.value, where)
        case None | bool():
            return value
        case str():
            return str.__str__(value)
        case int():
            return int(value)
        case float() | Decimal() if not math.isfinite(value):
            raise BadInput(f"`{where}` is not a finite number")
        case float():
            return float(value)
        case Decimal():
            return value
        case bytes() | bytearray():
            try:
                return value.decode()
            except UnicodeDecodeError:
                return base64.b64encode(value).decode()
        case pydantic.RootModel():
            return _plain(value.root, where)
        case pydantic.BaseModel():
            aliases = {name: field.alias for name, field in type(value).model_fields.items()}
            return _object(((aliases.get(name) or name, item) for name, item in value), where)
        case msgspec.Struct():
            return _object(msgspec.structs.asdict(value).items(), where)
        case Mapping():
            return _object(value.items(), where)
        case Sequence():
            return [_plain(item, where) for item in value]
        case Set():
            return sorted((_plain(item, where) for item in value), key=repr)
    if dataclasses.is_dataclass(value):
        return _object(((f.name, getattr(value, f.name)) for f in dataclasses.fields(value)), where)
    try:
        if not isinstance(value, Iterator):  # To read one would leave the tool nothing.
            return pydantic_core.to_jsonable_python(value)
    except pydantic_core.PydanticSerializationError:
        pass
    raise BadInput(f"`{where}` is a {type(value).__name__}, which cannot be shown as JSON")


def _object(members: Iterable[tuple[Any, Any]], where: str) -> dict[str, Any]:
    plain: dict[str, Any] = {}
    for key, item in members:
        name = _plain(key, where)
        name = name if isinstance(name, str) else _text(name)
        if name in plain:
            raise BadInput(f"`{where}` has the key `{name}` twice")
        plain[name] = _plain(item, f"{where}.{name}")
    return plain


_ENCODER = msgspec.json.Encoder(
    enc_hook=lambda value: _plain(value, type(value).__name__), decimal_format="number"
)
