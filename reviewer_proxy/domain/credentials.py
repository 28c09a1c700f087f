"""Keeps credentials that travel as arguments away from the reviewer and the store."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

REDACTED = "[redacted]"

_SECRET_NAME = re.compile(
    r"((api|access|auth|bearer|refresh|private|secret).?(token|key)|(session|id).?token"
    r"|secret|pass(word|wd|phrase)|authorization)$",
    re.IGNORECASE,
)
# `key` and `token` also name files and cache entries, so the value must look the part.
_VAGUE_NAMES = {"key", "token", "auth", "sig"}
_LONG_RUN = re.compile(r"[A-Za-z0-9]{20,}")


def redact(arguments: dict[str, Any], also: Collection[str] = ()) -> dict[str, Any]:
    """Hide what is named like a credential or in `also`. Lists hold data, and are not searched."""
    hidden: dict[str, Any] = {}
    for name, value in arguments.items():
        if name in also or is_secret(name, value):
            hidden[name] = REDACTED
        elif isinstance(value, dict) and (inner := redact(value)) is not value:
            hidden[name] = inner
    return arguments | hidden if hidden else arguments


@lru_cache(maxsize=1024)
def _is_secret_name(ending: str) -> bool:
    return bool(_SECRET_NAME.search(ending))


def is_secret(name: str, value: Any) -> bool:
    if not isinstance(value, str):
        return False
    if name.lower() in _VAGUE_NAMES:
        return "/" not in value and any(not run.isalpha() for run in _LONG_RUN.findall(value[:500]))
    return _is_secret_name(name[-20:])
