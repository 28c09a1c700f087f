"""What came of a call that ran."""

import re
from typing import Any, Literal, Self

import msgspec

#: `failed` means known not to have taken effect. A write that timed out is `unknown`.
State = Literal["ok", "failed", "unknown"]

#: How long the same call counts as a repeat, and a rejected turn stays open.
MEMORY_SECONDS = 300.0
POLL_SECONDS = 1.0

# Also those whose cure, such as a fresh token or ETag, changes no argument.
_PASSING_STATUSES = {307, 308, 401, 407, 408, 412, 423, 425, 428, 429, 503}
_PASSING_WORDS = re.compile(
    r"time[d ]*out|temporar|try again|retry|rate.?limit|too many requests|unavailable|overloaded"
    r"|not (yet|ready)|in progress|still (running|processing|pending)|busy|locked|connection"
    r"|internal (server )?error|gateway|(?<![\w$.#-])(408|429|50[0234])(?!\w|\.\d)",
    re.IGNORECASE,
)
_ERROR_TEXT = re.compile(r"\s*(\w*error|\w*exception)\s*(:|\d{3}\b|executing|calling)", re.I)
_ERROR_LENGTH = 2000


class Outcome(msgspec.Struct, frozen=True):
    state: State
    status: int | None = None
    #: The result, where it was text, small enough to keep, and had a session to be kept for.
    text: str | None = None
    #: How long after a failure the same call would be a pointless repeat.
    futile_seconds: float = 0.0
    #: The `Location` header, which may be all that names what a call created.
    location: str = ""

    @classmethod
    def of_response(cls, method: str, status: int, text: str | None, retry_after: bool) -> Self:
        if status < 400 and status not in _PASSING_STATUSES:
            return cls("ok", status, text)
        if status >= 500 and status not in _PASSING_STATUSES:
            return cls("unknown", status, text)
        if status in _PASSING_STATUSES or retry_after or _sounds_passing(text or ""):
            return cls("failed", status, text)
        may_be_polling = method in ("GET", "HEAD") and status in (404, 409)
        return cls("failed", status, text, POLL_SECONDS if may_be_polling else MEMORY_SECONDS)

    @classmethod
    def of_message(cls, text: str, is_error: bool) -> Self:
        """Read a tool message of a conversation, which has no status to go by."""
        if not (is_error or (len(text) <= _ERROR_LENGTH and _reports_error(text))):
            return cls("ok", None, text)
        if _sounds_passing(text):
            return cls("unknown", None, text)
        return cls("failed", None, text, MEMORY_SECONDS)

    @property
    def value(self) -> Any:
        """The result parsed as JSON, or else its text."""
        return None if self.text is None else _parse(self.text)


UNKNOWN = Outcome("unknown")
NOT_SENT = Outcome("failed")


def _reports_error(text: str) -> bool:
    if _ERROR_TEXT.match(text):
        return True
    if '"error"' not in text and '"decision"' not in text:
        return False
    value = _parse(text)
    if not isinstance(value, dict):
        return False
    our_rejection = value.get("decision") in ("revise", "deny", "unavailable") and "risk" in value
    return our_rejection or bool(value.get("error"))


def _sounds_passing(text: str) -> bool:
    return bool(_PASSING_WORDS.search(text, 0, _ERROR_LENGTH))


def _parse(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text
