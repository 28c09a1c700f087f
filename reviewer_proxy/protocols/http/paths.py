"""Reads a URL path, refusing the spellings that servers disagree about."""

import re
from urllib.parse import unquote

from reviewer_proxy.core.errors import BadInput

_PLAIN = re.compile(r"[\w/-]*", re.ASCII)
# Some servers drop what follows a `;`, take `\` for `/`, or ignore trailing spaces.
_DOT_SEGMENT = re.compile(r"(^|[/\\])\s*\.\.?[\s.]*($|[/\\;?#\x00])")
_AMBIGUOUS = re.compile(r"[/\\\x00-\x1f\x7f\ufffd]|%[0-9a-fA-F]{2}")
_MOST_DECODINGS = 4


def refuse_escape(path: str) -> None:
    """Raise if any server could read this path as leaving the base path."""
    if _PLAIN.fullmatch(path):
        return
    for _ in range(_MOST_DECODINGS):
        if _DOT_SEGMENT.search(path):
            raise BadInput("the path has a dot segment, which could leave the backend's base path")
        path, encoded = unquote(path), path
        if path == encoded:
            return
    raise BadInput("the path is percent-encoded several times over")


def segments(path: str) -> list[str]:
    """The decoded segments, empty ones included."""
    parts = path.removeprefix("/").split("/")
    if _PLAIN.fullmatch(path):
        return parts
    decoded = [unquote(part) for part in parts]
    if ";" in path or any(_AMBIGUOUS.search(part) for part in decoded):
        raise BadInput(
            "the path has a semicolon, a backslash, a control character, an encoded slash, "
            "double encoding or bad UTF-8, which servers read in different ways"
        )
    return decoded


def tool_name(path: str) -> str:
    """The tool that a path names where no OpenAPI document does."""
    parts = [part.strip() for part in segments(path)]
    name = "/".join(filter(None, parts)) or "/"
    if any(mark in name for mark in ";?#"):
        raise BadInput("the path has an encoded ; ? or #, which servers read in different ways")
    return name
