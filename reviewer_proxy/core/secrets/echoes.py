"""Finds a secret again where nothing marks it as one, such as in the user's message.

An agent or a tool can call anything a password. So the more a value could mean to a reviewer, the
fewer the places where it is masked on that word alone.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Literal

from reviewer_proxy.core.secrets.names import Span, is_mixed, is_opaque

#: Who wrote a text. `user` takes in the system prompt, and `tool` all that is neither.
Source = Literal["user", "tool", "call"]
#: Secrets, each with who gave it.
Known = tuple[tuple[str, Source], ...]

_MOST_SEARCHES, _NEAR = 64, 40
_ESCAPABLE = re.compile(r"[^A-Za-z0-9_-]")
_WORD = re.compile(r"[\w+=-]+")
_CUE = re.compile(
    r"pass|pwd|secret|token|key|\bpin|otp|cv[vc]|code|credential|(log|sign).?(in|on)", re.I
)
_CUE_ITSELF = re.compile("pass(word)?|secret|token|key", re.I)


def source_of(role: object) -> Source:
    return "user" if role in ("user", "system", "developer") else "tool"


class Echoes:
    def __init__(self) -> None:
        self._sources: dict[str, set[Source]] = {}
        self._starts: dict[str, bytes] = {}

    def __bool__(self) -> bool:
        return bool(self._sources)

    def add(self, secret: str, source: Source) -> None:
        if len(secret) >= 3 and not _CUE_ITSELF.fullmatch(secret):
            self._sources.setdefault(secret, set()).add(source)
            self._starts[secret] = _ESCAPABLE.split(secret, maxsplit=1)[0].encode()

    def update(self, known: Iterable[tuple[str, Source]]) -> None:
        for secret, source in known:
            self.add(secret, source)

    def keep_latest(self, count: int) -> None:
        for secret in list(self._sources)[:-count]:
            del self._sources[secret], self._starts[secret]

    def among(self, data: bytes) -> Known:
        """Those that may be in this JSON. It searches once for each, so keep their number down."""
        found = (secret for secret, start in self._starts.items() if start in data)
        return tuple((each, source) for each in found for source in sorted(self._sources[each]))

    def may_be_in(self, data: bytes) -> bool:
        """Of JSON, where anything but letters and digits may have been escaped."""
        starts = self._starts.values()
        return len(starts) > _MOST_SEARCHES or any(map(data.__contains__, starts))

    def find(self, text: str, source: Source) -> Iterator[Span]:
        for start, end in self._occurrences(text):
            secret = text[start:end]
            if source == "call":
                is_meant = self._was_given(secret, is_whole=len(secret) == len(text))
            else:
                is_meant = _is_meant(text, start, end)
            if is_opaque(secret) or (is_meant and not _is_inside_word(text, start, end)):
                yield start, end

    def _occurrences(self, text: str) -> Iterator[Span]:
        """Past a few secrets, one look at each word keeps the time linear."""
        for count, secret in enumerate(self._sources):
            if count == _MOST_SEARCHES:
                yield from (m.span() for m in _WORD.finditer(text) if m[0] in self._sources)
                return
            start = text.find(secret)
            while start >= 0:
                yield start, start + len(secret)
                start = text.find(secret, start + len(secret))

    def _was_given(self, secret: str, *, is_whole: bool) -> bool:
        """Whether a call only passes on a secret that is not the agent's own invention."""
        sources = self._sources[secret]
        if not (is_mixed(secret) or (is_whole and secret.isdigit() and len(secret) >= 6)):
            return False
        if "user" in sources:
            return is_whole or not re.search(r"[/;&|<>`$]", secret)
        return "tool" in sources and is_whole and bool(re.fullmatch(r"\w+", secret))


def _is_inside_word(text: str, start: int, end: int) -> bool:
    return text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()


def _is_meant(text: str, start: int, end: int) -> bool:
    """Plain words and numbers count only alone, or in a sentence about credentials."""
    if end - start == len(text) >= 6 or is_mixed(text[start:end]):
        return True
    before = re.split(r"[.!?] |\n", text[max(0, start - _NEAR) : start])[-1]
    after = re.split(r"[.!?] |\n", text[end : end + _NEAR // 2])[0]
    return bool(_CUE.search(f"{before} {after}"))
