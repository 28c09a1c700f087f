"""Reads JSON into a type, for every codec. A call's arguments take `strict_json` instead."""

import re
from collections.abc import Hashable
from functools import cache
from typing import TypeVar, cast

import msgspec

from reviewer_proxy.domain import strict_json
from reviewer_proxy.domain.errors import BadInput

_T = TypeVar("_T")
_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)
# Given a type, `msgspec.json.decode` would study it afresh each time.
_decoder = cache(msgspec.json.Decoder)


def decode(data: bytes, shape: type[_T], what: str = "the request") -> _T:
    try:
        return cast(_T, _decoder(cast(Hashable, shape)).decode(data))
    except msgspec.ValidationError as error:
        raise BadInput(f"{what} has the wrong shape: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        # JavaScript clients cut text in mid-emoji, and it then stays in the conversation.
        mended = _ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], data)
        if mended != data:
            return decode(mended, shape, what)
        raise BadInput(f"{what} is not valid JSON: {error}") from None
    except RecursionError:
        raise BadInput(strict_json.TOO_DEEP) from None
