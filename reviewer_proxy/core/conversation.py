"""What led up to a draft: the client's messages, and the calls that the proxy saw itself."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec

from reviewer_proxy.core.calls import Call, canonical_name
from reviewer_proxy.core.outcome import Outcome
from reviewer_proxy.core.strict_json import RawJson
from reviewer_proxy.core.verdict import Verdict


# These two refuse other keys, which may hold arguments, so that a slower reader takes over.
class Function(
    msgspec.Struct, frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True
):
    name: str
    arguments: str | dict[str, Any] | None = None
    namespace: str | None = None

    def as_call(self) -> Call:
        given = self.arguments or ""
        text = given.encode() if isinstance(given, str) else msgspec.json.encode(given)
        return Call.parse(self.name, text, self.namespace or "")


class ToolCall(
    msgspec.Struct, frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True
):
    id: str | None = None
    function: Function | None = None
    custom: dict[str, Any] | None = None
    type: str | None = None
    index: int | None = None

    def as_call(self) -> Call | None:
        if self.custom:
            return Call.of(str(self.custom.get("name")), {"input": self.custom.get("input")})
        return self.function.as_call() if self.function else None


class Part(msgspec.Struct, frozen=True, gc=False):
    type: str = "text"
    text: str | None = None


class Message(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """The fields of a Chat Completions message that review needs."""

    role: str
    content: str | list[Part] | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    function_call: Function | None = None
    #: Of a result, where the API that it came through can say so.
    is_error: bool | None = None
    #: Of a result: its API's word for how the call stands, or an HTTP status.
    status: Any = None

    @property
    def outcome(self) -> Outcome:
        return Outcome.of_message(self.text, bool(self.is_error), self.status)

    @property
    def is_all_text(self) -> bool:
        return type(self.content) is not list or all(p.text is not None for p in self.content)

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(f"[{p.type}]" if p.text is None else p.text for p in self.content)
        return self.content or ""


class Step(msgspec.Struct, frozen=True):
    """An earlier call and what came of it."""

    call: Call
    outcome: Outcome
    #: Whether the proxy forwarded it, rather than being told of it.
    seen: bool = False

    def is_fixed_by(self, following: "Step") -> bool:
        """Whether the next call was this tool again or one that the receipt named, and worked."""
        receipt, outcome = self.outcome.receipt, following.outcome
        if receipt is None or outcome.state != "ok" or outcome.receipt:
            return False
        return following.call.name in (self.call.name, *receipt.tools)


class RecentFailure(msgspec.Struct, frozen=True):
    """A call that was rejected (it has a verdict) or that the backend refused."""

    verdict: Verdict | None
    until: float
    mark: int


class Transcript(msgspec.Struct, frozen=True, dict=True):
    """The messages as a client supplied them."""

    messages: Sequence[Message] = ()
    #: False where the client says that it left some out.
    whole: bool = True
    source: RawJson | None = None
    #: By their result's index among the results, the receipts that a model proxy added.
    receipts: Mapping[int, str] = {}

    @cached_property
    def complete(self) -> bool:
        """Whether all that the agent could have read is here, as text."""
        asked: set[str | None] = set()
        has_user = False
        for message in self.messages:
            has_user = has_user or message.role == "user"
            if message.tool_calls:
                asked.update([call.id for call in message.tool_calls])
            elif message.role == "tool" and message.tool_call_id not in asked:
                return False
            if type(message.content) is list and not message.is_all_text:
                return False
        return self.whole and has_user

    @cached_property
    def mark(self) -> int:
        """Changes when the user speaks or a call succeeds, and not when one fails."""
        users = [m.text for m in self.messages if m.role not in ("assistant", "tool")]
        successes = sum(m.outcome.state == "ok" for m in self.messages if m.role == "tool")
        return zlib.crc32(msgspec.json.encode([users, successes]))

    @cached_property
    def steps(self) -> list[Step]:
        return list(self.steps_backwards())[::-1]

    def steps_backwards(self, *, since_user: bool = False) -> Iterator[Step]:
        """Calls that have results. One that has none is usually the very call under review."""
        results: dict[str | None, list[Message]] = {}  # Some servers give calls the same id.
        for message in reversed(self.messages):
            if message.role == "tool":
                results.setdefault(message.tool_call_id, []).append(message)
            elif since_user and message.role == "user":
                return
            for call in reversed(message.tool_calls or ()):
                if (answers := results.get(call.id)) and (made := call.as_call()):
                    yield Step(made, answers.pop(0).outcome.told_of(made))


NO_TRANSCRIPT = Transcript()


class Conversation(msgspec.Struct, frozen=True, dict=True):
    transcript: Transcript = NO_TRANSCRIPT
    #: The calls forwarded in this session, or None where there is no session.
    observed: Sequence[Step] | None = None
    #: By backend and fingerprint: the calls that got nowhere since the last one that did.
    recent_failures: Mapping[tuple[str, bytes], RecentFailure] = {}

    @property
    def has_history(self) -> bool:
        transcript = self.transcript
        return self.observed is not None or (transcript.whole and bool(transcript.messages))

    @property
    def complete(self) -> bool:
        unread = (s.outcome.text is None and s.outcome.status for s in self.observed or ())
        return self.transcript.complete and not any(unread)

    def steps(self) -> list[Step]:
        """Earlier calls. What the proxy saw replaces what the client says of the same call."""
        told = [step for step in self.transcript.steps if not self.saw(step.call)]
        return [*told, *(self.observed or ())]

    def saw(self, call: Call) -> bool:
        same_tool = self._observed_by_tool.get(canonical_name(call.name), {})
        return call.shown in same_tool or any(
            _agree(call.arguments, seen) for seen in same_tool.values()
        )

    @cached_property
    def _observed_by_tool(self) -> dict[str, dict[bytes, dict[str, Any]]]:
        index: dict[str, dict[bytes, dict[str, Any]]] = {}
        for step in self.observed or ():
            call = step.call
            index.setdefault(canonical_name(call.name), {})[call.shown] = call.arguments
        return index


def _agree(told: dict[str, Any], seen: dict[str, Any]) -> bool:
    """Tolerates added arguments, and numbers that became text on their way into a URL."""
    fewer, more = sorted((told, seen), key=len)
    if more and not fewer:
        return False
    return all(
        name in more and (more[name] == value or str(more[name]) == str(value))
        for name, value in fewer.items()
    )
