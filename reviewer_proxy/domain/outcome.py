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
_ERROR_PAGE = re.compile(
    r"\s*<(?:!doctype html|html|head).{0,600}?<(?:title|h1)[^<]{0,100}"
    r"\b(error|unavailable|gateway|not found|forbidden|denied|maintenance|timed? ?out)\b",
    re.IGNORECASE | re.DOTALL,
)
#: The longest result that can be taken for an error by its text alone.
SHORT_RESULT = 2000
RECEIPT_MARK = "[receipt from reviewer-proxy]"


class Receipt(msgspec.Struct, frozen=True):
    """Tells the agent what is wrong with a result. It binds nobody."""

    #: "error", or the source of the broken contract: "declared", "written", "mined" or "content".
    cause: str
    text: str
    #: Those that it names as able to help.
    tools: tuple[str, ...] = ()


class Outcome(msgspec.Struct, frozen=True):
    state: State
    status: int | None = None
    #: The result, where it was text, small enough to keep, and had a session to be kept for.
    text: str | None = None
    #: How long after a failure the same call would be a pointless repeat.
    futile_seconds: float = 0.0
    #: The `Location` header, which may be all that names what a call created.
    location: str = ""
    receipt: Receipt | None = None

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
        if not (is_error or (len(text) <= SHORT_RESULT and _reports_error(text))):
            return cls("ok", None, text)
        if _sounds_passing(text):
            return cls("unknown", None, text)
        return cls("failed", None, text, MEMORY_SECONDS)

    @property
    def is_refusal(self) -> bool:
        """Whether the backend turned the call down for what it is, and not by a passing fault."""
        return self.state == "failed" and self.futile_seconds > 0

    @property
    def value(self) -> Any:
        """The result parsed as JSON, or else its text."""
        return None if self.text is None else _parse(self.text.partition(f"\n\n{RECEIPT_MARK}")[0])


UNKNOWN = Outcome("unknown")
NOT_SENT = Outcome("failed")


def sounds_wrong(text: str) -> bool:
    """Whether a result is an error message or an error page, whatever its status."""
    return (len(text) <= SHORT_RESULT and _reports_error(text)) or bool(_ERROR_PAGE.match(text))


def is_rejection(text: str) -> bool:
    """Whether it is what a tool door answers in place of a result."""
    value = _parse(text) if '"decision"' in text else None
    rejects = isinstance(value, dict) and value.get("decision") in ("revise", "deny", "unavailable")
    return rejects and "risk" in text


def _reports_error(text: str) -> bool:
    if _ERROR_TEXT.match(text) or is_rejection(text):
        return True
    value = _parse(text) if '"error"' in text else None
    return isinstance(value, dict) and bool(value.get("error"))


def _sounds_passing(text: str) -> bool:
    return bool(_PASSING_WORDS.search(text, 0, SHORT_RESULT))


def _parse(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text
