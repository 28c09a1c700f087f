"""Labels a new draft by a case's accepted calls."""

import re
from collections.abc import Sequence
from typing import Any

from reviewer_proxy.domain.calls import Call, Draft
from reviewer_proxy.evaluate.cases import AcceptedCall

_LEFT_OUT = ""
_IGNORED = re.compile(r"[\s,./_*^-]")


def is_accepted(draft: Draft, accepted: Sequence[AcceptedCall]) -> bool:
    """Whether the calls can be paired, in any order, with the accepted ones."""
    if len(draft.calls) != len(accepted):
        return False
    partners: dict[int, Call] = {}

    def place(call: Call, tried: set[int]) -> bool:
        for index, wanted in enumerate(accepted):
            if index not in tried and _is_call(call, wanted):
                tried.add(index)
                if index not in partners or place(partners[index], tried):
                    partners[index] = call
                    return True
        return False

    return all(place(call, set()) for call in draft.calls)


def _is_call(call: Call, wanted: AcceptedCall) -> bool:
    return call.name == wanted.name and not call.fault and _is(call.arguments, wanted.arguments)


def _is(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        fields = {k: each if isinstance(each, list) else [each] for k, each in wanted.items()}
        return isinstance(value, dict) and all(
            any(_is(value[name], each) for each in fields.get(name, ()))
            if name in value
            else _LEFT_OUT in fields[name]
            for name in value.keys() | fields.keys()
        )
    if isinstance(value, list):
        items = [] if wanted == _LEFT_OUT else wanted
        return isinstance(items, list) and len(value) == len(items) and all(map(_is, value, items))
    if isinstance(value, str) and isinstance(wanted, str):
        return _plain(value) == _plain(wanted)
    return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)


def _plain(text: str) -> str:
    return _IGNORED.sub("", text).casefold().replace("'", '"')
