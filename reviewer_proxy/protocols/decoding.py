"""Reads JSON into a type, for every codec. A call's arguments take `strict_json` instead."""

import codecs
import re
from collections.abc import Hashable
from functools import cache
from typing import Any, TypeVar, cast

import msgspec

from reviewer_proxy.core import strict_json
from reviewer_proxy.core.errors import BadInput

_T = TypeVar("_T")
_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)


class _Key:
    """Equal to no other, so that a dict keeps a key that is written twice."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text


@cache  # Given a type, `msgspec.json.decode` would study it afresh each time.
def _decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(shape, dec_hook=lambda kind, v: _Key(v) if kind is _Key else v)


def members(data: bytes | msgspec.Raw, what: str) -> list[tuple[str, msgspec.Raw]]:
    """All of an object's members as they were written, repeats included."""
    found = decode(bytes(data), dict[_Key, msgspec.Raw], what)
    return [(key.text, value) for key, value in found.items()]


def decode(data: bytes, shape: type[_T], what: str = "the request") -> _T:
    try:
        return cast(_T, _decoder(cast(Hashable, shape)).decode(data))
    except msgspec.ValidationError as error:
        raise BadInput(f"{what} has the wrong shape: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        # JavaScript clients cut text in mid-emoji, and it then stays in the conversation.
        repaired = _ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], data)
        repaired = repaired.removeprefix(codecs.BOM_UTF8)  # Windows tools write one.
        if repaired != data and not repaired.startswith(codecs.BOM_UTF8):
            return decode(repaired, shape, what)
        raise BadInput(f"{what} is not valid JSON: {error}") from None
    except RecursionError:
        raise BadInput(strict_json.TOO_DEEP) from None
