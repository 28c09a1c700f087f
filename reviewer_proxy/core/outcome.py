"""What came of a call that ran."""

import hashlib
import re
from typing import Any, Literal, Self

import msgspec

from reviewer_proxy.core.calls import Call

#: `failed` means known not to have taken effect. A write that timed out is `unknown`.
State = Literal["ok", "failed", "unknown"]
#: What a tool may have changed by the time that it reports an error.
ErrorEffect = Literal["unknown", "none"]

#: How long the same call counts as a repeat, and a rejected turn stays open.
MEMORY_SECONDS = 300.0
POLL_SECONDS = 1.0

# Also those whose fix, such as a fresh token or ETag, changes no argument.
_TRANSIENT_STATUSES = {307, 308, 401, 407, 408, 412, 423, 425, 428, 429, 503}
_TRANSIENT_WORDS = re.compile(
    r"time[d ]*out|temporar|try again|retry|rate.?limit|too many requests|unavailable|overloaded"
    r"|not (yet|ready)|in progress|still (running|processing|pending)|busy|locked|connection"
    r"|internal (server )?error|gateway|network|fetch failed|hang up|unauthori[sz]ed"
    r"|\bE(CONN[A-Z]+|PIPE|AI_AGAIN|NOTFOUND)\b|(?<![\w$.#-])(401|408|429|50[0234])(?!\w|\.\d)",
    re.IGNORECASE,
)
_ERROR_TEXT = re.compile(r"\s*(\w*error|\w*exception)\s*(:|\d{3}\b|executing|calling)", re.I)
# How the proxy, a user or another hook is reported to have stopped a call before it ran.
_NOT_RUN = (
    r"th(?:e|is) call (?:to \S+|[a-z ]{1,30} and) did not run"
    r"|urn:reviewer-proxy:(?:revise|deny|unavailable)"
    r"|the user doesn't want to (?:proceed|take)|"
    r"user (?:rejected|denied|declined|did not allow) (?:the |this |mcp )?(?:tool|execution)"
    r"|(?:exec command|patch) rejected|tool (?:call|execution) (?:was )?(?:denied|not approved)"
    r"|tool execution blocked|permission (?:to use|for this)[^\n]{1,200} (?:been|was) denied"
    r"|claude requested permissions? to|pretooluse:\S+ hook (?:blocking )?error"
    r"|(?:command|tool call) blocked by pretooluse hook"
)
# Only what SDKs wrap an error in may come before that: any other words are the tool's own.
_WRAPPING = (
    r"\\n|\W+|\d+|https?://[^\s'\"]+|(?:executing|calling|invoking) tool \S+|wall time: \S+ seconds"
    r"|(?:\w*(?:error|exception)|an|occurred|while|running|the|tool|please|try|again|http|code|client"
    r"|request|failed|with|for|url|status|forbidden|unprocessable|entity|content|service|unavailable"
    r"|type|text|title|detail|message|body|output|result|response|true|meta|annotations|null|none"
    r"|operation|cancelled|reason|mcp)\b"
)
# The lookahead lists the first letters of those, which saves trying each at every word.
_SAYS_NOT_RUN = re.compile(rf"(?>{_WRAPPING})*?(?=[ceptu])(?:{_NOT_RUN})", re.IGNORECASE)
_MENTIONS_NOT_RUN = re.compile(_NOT_RUN.encode(), re.IGNORECASE)
_NOT_RUN_MARK = re.compile(r"\[reviewer-proxy: call [0-9a-f]{12} did not run\]")
# Coding agents give a command's state in its text, and call the result a success.
_COMMAND_STATE = re.compile(
    r"(?:(?:Chunk ID|Wall time): .*\n)*(?:(?P<pending>(?:Process|Script) running with "
    r"|Command (?:is )?running in background|aborted(?: by user|$))"
    r"|(?:Process exited with code|Exit code:?) -?[1-9]|Script failed\n)"
    r'|\{"output":.*"metadata": ?\{"exit_code": ?-?[1-9][^{}]*\}\}$'
)
_SUCCESSES = ("completed", "complete", "success", "succeeded", "successful", "ok", "done")
_FAILURES = ("error", "failed", "failure")
_REFUSALS = ("declined", "denied", "rejected")
#: How the proxy words a timeout or a lost connection of its own.
_MAY_HAVE_RUN = "may have run"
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
    """Tells the agent what is wrong with a result. It is only advice."""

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
    #: Whether the tool itself answered with an error, as opposed to a timeout or a lost connection.
    is_error: bool = False
    #: Whether it is still running, or was cut short with no error.
    is_unfinished: bool = False

    @classmethod
    def of_response(cls, method: str, status: int, text: str | None, retry_after: bool) -> Self:
        if status < 400 and status not in _TRANSIENT_STATUSES:
            return cls("ok", status, text)
        if status >= 500 and status not in _TRANSIENT_STATUSES:
            # Any other may be a gateway's, with the call still under way behind it.
            return cls("unknown", status, text, is_error=status == 500)
        if status in _TRANSIENT_STATUSES or retry_after or _sounds_transient(text or ""):
            return cls("failed", status, text)
        may_be_polling = method in ("GET", "HEAD") and status in (404, 409)
        return cls("failed", status, text, POLL_SECONDS if may_be_polling else MEMORY_SECONDS)

    @classmethod
    def of_error(cls, text: str, state: State = "unknown") -> Self:
        """An error that a tool reports. It may have taken effect first."""
        own = _without_receipt(text)
        if _MAY_HAVE_RUN in own:
            return cls("unknown", None, text)
        futile_seconds = 0.0 if _sounds_transient(own) else MEMORY_SECONDS
        return cls(state, None, text, futile_seconds, is_error=True)

    @classmethod
    def of_message(cls, text: str, is_error: bool, status: object = None) -> Self:
        """Read a tool message of a conversation."""
        own = _without_receipt(text).removeprefix("\ufeff")
        word = status.lower() if isinstance(status, str) else ""
        if word in _REFUSALS or is_rejection(own):
            return cls.of_error(text, "failed")
        if isinstance(status, int) and status >= 400:
            if _MAY_HAVE_RUN in own:
                return cls("unknown", None, text)
            return cls.of_response("", status, text, False)
        if is_error or word in _FAILURES or (len(own) <= SHORT_RESULT and _reports_error(own)):
            return cls.of_error(text)
        command = _COMMAND_STATE.match(own)
        if (word and word not in _SUCCESSES) or (command and command["pending"]):
            return cls("unknown", None, text, is_unfinished=True)
        return cls("unknown", None, text, is_error=True) if command else cls("ok", None, text)

    def given(self, error_effect: ErrorEffect) -> "Outcome":
        """With the operator's `error_effect` for the tool applied."""
        if error_effect == "none" and self.is_error:
            return msgspec.structs.replace(self, state="failed")
        return self

    def told_of(self, call: Call) -> "Outcome":
        """A result that says "did not run" may only quote the call, or another's rejection."""
        if self.state != "failed" or self.status or not (text := self.text):
            return self
        if _NOT_RUN_MARK.search(text) and not _SAYS_NOT_RUN.match(text):
            is_quoted = not_run_mark(call.arguments) not in text
        else:
            is_quoted = bool(_MENTIONS_NOT_RUN.search(call.exact))
        return msgspec.structs.replace(self, state="unknown") if is_quoted else self

    @property
    def has_failed(self) -> bool:
        """Whether it surely gave the agent no result, whatever it may have changed."""
        return self.state == "failed" or self.is_refusal

    @property
    def is_refusal(self) -> bool:
        """Whether the backend turned the call down for what it is, and not by a transient fault."""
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


def not_run_mark(arguments: dict[str, Any]) -> str:
    """Names the call by its arguments alone, since clients rename an MCP server's tools."""
    digest = hashlib.sha256(msgspec.json.encode(arguments, order="sorted")).hexdigest()
    return f"[reviewer-proxy: call {digest[:12]} did not run]"


def is_rejection(text: str) -> bool:
    """Whether it stands in place of a result, because a review or the user stopped the call."""
    if _SAYS_NOT_RUN.match(text, 0, SHORT_RESULT) or _NOT_RUN_MARK.search(text, 0, SHORT_RESULT):
        return True
    value = _parse(text) if '"decision"' in text else None
    rejects = isinstance(value, dict) and value.get("decision") in ("revise", "deny", "unavailable")
    return rejects and "risk" in text


def _without_receipt(text: str) -> str:
    """A client may send a result back with the receipt that the proxy added to it."""
    own, mark, _ = text.partition(f"\n{RECEIPT_MARK}")
    return own.removesuffix("\n") if mark else own


def _reports_error(text: str) -> bool:
    return bool(_ERROR_TEXT.match(text)) or _is_error_object(text)


def _is_error_object(text: str) -> bool:
    """Many APIs send an `error` field with every success too."""
    value = _parse(text) if '"error"' in text else None
    if not isinstance(value, dict) or True in (value.get("ok"), value.get("success")):
        return False
    error = value.get("error")
    if isinstance(error, dict):
        return any(error.values()) and error.get("code") != 0
    return bool(error) and str(error).lower() not in ("none", "null", "ok", "false", "0")


def _sounds_transient(text: str) -> bool:
    return bool(_TRANSIENT_WORDS.search(text, 0, SHORT_RESULT))


def _parse(text: str) -> Any:
    try:
        return msgspec.json.decode(text.removeprefix("\ufeff"))
    except (msgspec.DecodeError, RecursionError):
        return text
