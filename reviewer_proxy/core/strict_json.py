"""JSON that every parser reads the same way, so a backend sees what the reviewer saw."""

from dataclasses import dataclass
from typing import Any

import jiter

from reviewer_proxy.core.errors import BadInput

TOO_DEEP = "the JSON is nested more than 200 levels deep"


def loads(data: bytes) -> Any:
    """Parse, refusing duplicate keys, NaN, trailing text, bad Unicode and deep nesting."""
    try:
        return jiter.from_json(
            data, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys"
        )
    except ValueError as error:
        if "recursion limit" in str(error):
            raise BadInput(TOO_DEEP) from None
        raise BadInput(f"the JSON is not valid: {error}") from None


def dumps(value: Any) -> bytes:
    """Serialise, refusing the infinity that a literal such as 1e999 parses to."""
    try:
        return jiter.to_json(value, allow_inf_nan=False)
    except ValueError:
        raise BadInput("a number is out of range") from None


@dataclass(eq=False, slots=True, weakref_slot=True)
class RawJson:
    """Known by identity, so that a store need not hash the same bytes twice."""

    data: bytes
