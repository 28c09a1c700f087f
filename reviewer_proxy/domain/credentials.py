"""Keeps credentials out of sight: by an argument's name, and by their look in any text."""

import re
import secrets
from collections.abc import Collection
from functools import lru_cache
from typing import Any

import re2

REDACTED = "[redacted]"
MASK = "*"

_NAMES = (
    r"(?:(?:api|access|auth|bearer|refresh|private|secret).?(?:token|key)|(?:session|id).?token"
    r"|secret|pass(?:word|wd|phrase)|authorization)"
)
_SECRET_NAME = re.compile(f"{_NAMES}$", re.IGNORECASE)
# No space, bracket or operator, so that a command cannot hide from people as a secret. No quote
# or backslash, so that JSON stays JSON.
_SIGN = r"""[^\s"'\\,:;`|&<>(){}\[\]]"""
_PREFIXES = "sk-|[rs]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AIza|hf_|npm_|rpk_"
_LOOKS = (
    rf"(?:^|[^\w\\-]|\\[nrt])((?:{_PREFIXES})[\w-]{{20,}}|A[KS]IA[A-Z0-9]{{16}}|eyJ[\w-]+\.eyJ[\w.-]+)",
    r"PRIVATE KEY-----((?:[A-Za-z0-9+/=\n]|\\+[nr/]){40,})",
    r"""(?:(?i:bearer)|(?i:authorization)[\\"': =]{1,12}(?i:basic)) ([\w.~+/=-]{16,})""",
    r"""://[\w.%-]*:([^\s"'\\@/;`|&<>()]+)@""",
    rf"""(?i:{_NAMES})(?:\\*["'])? ?(?:[:=] ?\\*["']|=)({_SIGN}{{4,}})""",
    rf"(?i:{_NAMES})(?::| is) ({_SIGN}*\d{_SIGN}*)",
)
_BYTEWISE = re2.Options()
_BYTEWISE.encoding = re2.Options.Encoding.LATIN1
# RE2 reads this forty times faster than the standard engine, and never in more than linear time.
_SECRET = re2.compile("|".join(_LOOKS).encode(), _BYTEWISE)
# `key` and `token` also name files and cache entries, so the value must look the part.
_VAGUE_NAMES = {"key", "token", "auth", "sig"}
_SECRET_KEY = f'(?i:{_NAMES}|"(?:{"|".join(_VAGUE_NAMES)}))":'
_SUSPECT = re2.compile("|".join([*_LOOKS, _SECRET_KEY]).encode(), _BYTEWISE)
_LONG_RUN = re.compile(r"[A-Za-z0-9]{20,}")


def new_key() -> str:
    return f"rpk_{secrets.token_urlsafe(32)}"


def may_hold_secrets(data: bytes) -> bool:
    """False where neither `redact` nor `mask` would change this JSON. It is far quicker."""
    return _SUSPECT.search(data) is not None


def redact(value: Any, also: Collection[str] = ()) -> Any:
    """Hide what is named like a credential, or at the top is in `also`."""
    if isinstance(value, list):
        return list(map(redact, value))
    if not isinstance(value, dict):
        return value
    return {
        name: REDACTED if name in also or is_secret(name, each) else redact(each)
        for name, each in value.items()
    }


def mask(data: bytes, start: int = 0) -> bytes:
    """Overwrite what looks like a secret, from `start` on. Lengths are kept, and so is JSON."""
    if _SECRET.search(data, start) is None:
        return data
    masked = bytearray(data)
    for found in _SECRET.finditer(data, start):
        begin, end = found.span(found.lastindex)
        if b".." not in data[begin:end]:  # A path must not hide where it leads.
            masked[begin:end] = MASK.encode() * (end - begin)
    return bytes(masked)


def mask_text(text: str) -> str:
    return mask(text.encode()).decode() if text else text


@lru_cache(maxsize=1024)
def _is_secret_name(ending: str) -> bool:
    return bool(_SECRET_NAME.search(ending))


def is_secret(name: str, value: Any) -> bool:
    if type(value) is str and name.lower() in _VAGUE_NAMES:
        return "/" not in value and any(not run.isalpha() for run in _LONG_RUN.findall(value[:500]))
    return type(value) in (str, int) and _is_secret_name(name[-20:])
