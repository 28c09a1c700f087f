"""What came of a call that ran."""

import re
from typing import Any, Literal, Self

import msgspec

#: `failed` means known not to have taken effect. A write that timed out is `unknown`.
State = Literal["ok", "failed", "unknown"]
#: What a tool may have changed by the time that it reports an error.
ErrorEffect = Literal["unknown", "none"]

#: How long the same call counts as a repeat, and a rejected turn stays open.
MEMORY_SECONDS = 300.0
POLL_SECONDS = 1.0

# Also those whose cure, such as a fresh token or ETag, changes no argument.
_PASSING_STATUSES = {307, 308, 401, 407, 408, 412, 423, 425, 428, 429, 503}
_PASSING_WORDS = re.compile(
    r"time[d ]*out|temporar|try again|retry|rate.?limit|too many requests|unavailable|overloaded"
    r"|not (yet|ready)|in progress|still (running|processing|pending)|busy|locked|connection"
    r"|internal (server )?error|gateway|network|fetch failed|hang up|unauthori[sz]ed"
    r"|\bE(CONN[A-Z]+|PIPE|AI_AGAIN|NOTFOUND)\b|(?<![\w$.#-])(401|408|429|50[0234])(?!\w|\.\d)",
    re.IGNORECASE,
)
_ERROR_TEXT = re.compile(r"\s*(\w*error|\w*exception)\s*(:|\d{3}\b|executing|calling)", re.I)
_ERROR_PAGE = re.compile(
    r"\s*<(?:!doctype html|html|head).{0,600}?<(?:title|h1)[^<]{0,100}?"
    r"(?:>\s*(?:error|[45]\d\d)\s*(?:<|[45]\d\d|[A-Z]\w+ ?\w*<)|server error|service unavailable"
    r"|bad gateway|gateway time|page not found|access denied|for maintenance)",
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
        own = _without_receipt(text)
        if not (is_error or (len(own) <= SHORT_RESULT and _reports_error(own))):
            return cls("ok", None, text)
        if _sounds_passing(own):
            return cls("unknown", None, text)
        return cls("failed" if is_rejection(own) else "unknown", None, text, MEMORY_SECONDS)

    def given(self, error_effect: ErrorEffect) -> "Outcome":
        """As it stands once the operator's word on the tool's errors is taken."""
        if error_effect == "none" and self.is_refusal:
            return msgspec.structs.replace(self, state="failed")
        return self

    @property
    def has_failed(self) -> bool:
        """Whether it surely gave the agent no result, whatever it may have changed."""
        return self.state == "failed" or self.is_refusal

    @property
    def is_refusal(self) -> bool:
        """Whether the backend turned the call down for what it is, and not by a passing fault."""
        return self.futile_seconds > 0

    @property
    def value(self) -> Any:
        """The result parsed as JSON, or else its text."""
        return None if self.text is None else _parse(_without_receipt(self.text))


UNKNOWN = Outcome("unknown")
NOT_SENT = Outcome("failed")


def sounds_wrong(text: str) -> bool:
    """Whether a result is an error message or an error page, whatever its status."""
    if len(text) <= SHORT_RESULT and (text[:6].lower() == "error:" or _is_error_object(text)):
        return True
    return bool(_ERROR_PAGE.match(text))


def is_rejection(text: str) -> bool:
    """Whether it is what a tool door answers in place of a result."""
    value = _parse(text) if '"decision"' in text else None
    rejects = isinstance(value, dict) and value.get("decision") in ("revise", "deny", "unavailable")
    return rejects and "risk" in text


def _without_receipt(text: str) -> str:
    """A client may send a result back with the receipt that a door added to it."""
    own, mark, _ = text.partition(f"\n{RECEIPT_MARK}")
    return own.removesuffix("\n") if mark else own


def _reports_error(text: str) -> bool:
    return bool(_ERROR_TEXT.match(text)) or _is_error_object(text) or is_rejection(text)


def _is_error_object(text: str) -> bool:
    """Many APIs send an `error` field with every success too."""
    value = _parse(text) if '"error"' in text else None
    if not isinstance(value, dict) or True in (value.get("ok"), value.get("success")):
        return False
    error = value.get("error")
    if isinstance(error, dict):
        return any(error.values()) and error.get("code") != 0
    return bool(error) and str(error).lower() not in ("none", "null", "ok", "false", "0")


def _sounds_passing(text: str) -> bool:
    return bool(_PASSING_WORDS.search(text, 0, SHORT_RESULT))


def _parse(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text
