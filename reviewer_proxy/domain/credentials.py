"""Keeps credentials that travel as arguments away from the reviewer and the store."""

import re
from collections.abc import Collection
from typing import Any

REDACTED = "[redacted]"

_SECRET_NAME = re.compile(
    r"(api.?key|(access|auth|bearer|refresh|private).?(token|key)|secret(.?key)?"
    r"|password|passwd|authorization)$",
    re.IGNORECASE,
)
# `key` and `token` also name cache entries and page cursors, so the value must look the part.
_VAGUE_NAMES = {"key", "token", "auth", "sig"}
_OPAQUE = re.compile(r"(?=.*\d)[\w.+=-]{20,}")


def redact(arguments: dict[str, Any], also: Collection[str] = ()) -> dict[str, Any]:
    """Hide the top-level arguments that are named like credentials, and those in `also`."""
    secrets = [name for name, value in arguments.items() if name in also or _is_secret(name, value)]
    return arguments | dict.fromkeys(secrets, REDACTED) if secrets else arguments


def _is_secret(name: str, value: Any) -> bool:
    if not isinstance(value, str):
        return False
    if name.lower() in _VAGUE_NAMES:
        return bool(_OPAQUE.fullmatch(value))
    return bool(_SECRET_NAME.search(name[-20:]))
