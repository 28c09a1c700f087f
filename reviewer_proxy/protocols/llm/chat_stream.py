"""Reads a Chat Completions stream: text passes at once, and calls wait."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from reviewer_proxy.core.calls import Call, Draft
from reviewer_proxy.protocols import sse
from reviewer_proxy.protocols.keys import ARGUMENTS, fold
from reviewer_proxy.protocols.llm.exchange import (
    Attempt,
    Json,
    Reply,
    StreamError,
    StreamReader,
    json_text,
)

_JOINED = ("content", "refusal", "reasoning", "reasoning_content")
_NOT_CONTINUED = ("role", "tool_calls", "function_call")
# What a choice's `sent` says: nothing yet, its role alone, or text as well.
SENT_NOTHING, SENT_ROLE, SENT_TEXT = range(3)


@dataclass
class _ChoiceStream:
    deltas: list[Json] = field(default_factory=list)
    #: How many of the deltas the client has; None while it has them all.
    held_from: int | None = None
    finish_reason: str | None = None
    sent: int = SENT_NOTHING
    #: Some servers send the whole message so far, beside the deltas or in their place.
    message: Json = field(default_factory=dict)


class ChatStream(StreamReader):
    def __init__(self, after: Attempt | None) -> None:
        super().__init__()
        self._after = after
        self._streams: dict[int, _ChoiceStream] = (
            {0: _ChoiceStream(sent=after.sent)} if after else {}
        )
        self._needs_gap = bool(after and after.sent == SENT_TEXT)
        self._envelope: Json = after.envelope if after else {}
        self._usage: Json = {}
        self._regular = True

    def _take(self, event: bytes, body: Json) -> None:
        choices = body.get("choices")
        if body.get("error"):
            only_error = sse.event({"error": body["error"]}, named=False)
            raise StreamError(only_error if choices else event)
        if body.get("usage"):
            self._usage = body["usage"]
        if not choices:
            (self._held if self._held or self._after else self._live).append(event)
            return
        if not self._envelope:
            self._envelope = {k: v for k, v in body.items() if k not in ("choices", "usage")}

        # Every choice must be noted, so `any` may not stop at the first.
        waits = any([self._note(choice) for choice in choices])  # noqa: C419
        for choice in choices:
            stream = self._streams[choice.get("index") or 0]
            if waits and stream.held_from is None:
                stream.held_from = len(stream.deltas) - 1
            elif not waits:
                self._pass(stream)
        if waits:
            self._held.append(event)
        elif not self._after:
            self._live.append(event)

    def _note(self, choice: Json) -> bool:
        """Returns whether the chunk must wait."""
        number = choice.get("index") or 0
        stream = self._streams.get(number) or self._streams.setdefault(number, _ChoiceStream())
        delta = choice.get("delta") or {}
        stream.deltas.append(delta)
        stream.finish_reason = choice.get("finish_reason") or stream.finish_reason
        if "message" in choice and _has_call(choice["message"] or {}):
            self._regular = False
            stream.message = choice["message"]
            return True
        return bool(stream.held_from is not None or stream.finish_reason or _has_call(delta))

    def _pass(self, stream: _ChoiceStream) -> None:
        delta = stream.deltas[-1]
        if self._after and (continued := self._continued(delta)):
            role = {} if stream.sent else {"role": "assistant"}
            self._live.append(chunk(self._envelope, self._after.index, role | continued))
        elif self._after:
            return
        stream.sent = SENT_TEXT if delta.get("content") else stream.sent or SENT_ROLE
        self.spoke = self.spoke or any(v for k, v in delta.items() if k != "role")

    def _continued(self, delta: Json) -> Json:
        """What a delta adds to a choice that is under way, its calls apart."""
        kept = {k: v for k, v in delta.items() if v and k not in _NOT_CONTINUED}
        if self._after and "reasoning_details" in self._after.output[0]["message"]:
            # A client would join two signed thoughts into one. Those tied to a call stay apart.
            details = kept.pop("reasoning_details", ())
            if tied := [detail for detail in details if detail.get("data") and detail.get("id")]:
                kept["reasoning_details"] = tied
        if self._needs_gap and isinstance(kept.get("content"), str):
            kept["content"], self._needs_gap = "\n\n" + kept["content"], False
        return kept

    def _reply(self) -> Reply:
        streams = sorted(self._streams.items())
        if not (self._done or (streams and all(stream.finish_reason for _, stream in streams))):
            raise ValueError("the stream ended before the reply did")
        attempts = [self._attempt(number, stream) for number, stream in streams]
        return Reply(attempts, self._usage, b"".join(self._held) if self._regular else None)

    def _attempt(self, number: int, stream: _ChoiceStream) -> Attempt:
        if stream.message and not any(map(_has_call, stream.deltas)):
            stream.deltas.append(
                {k: stream.message.get(k) for k in ("tool_calls", "function_call")}
            )
        message: Json = {"role": "assistant"}
        for name in _JOINED:
            if text := "".join([t for d in stream.deltas if type(t := d.get(name)) is str]):
                message[name] = text
        calls = _Calls()
        for delta in stream.deltas:
            for fragment in delta.get("tool_calls") or ():
                calls.add(fragment)
            if _has_legacy_call(delta):
                _append(message.setdefault("function_call", {}), delta["function_call"])
            for detail in delta.get("reasoning_details") or ():
                _add_detail(message.setdefault("reasoning_details", []), detail)
        if calls.made:
            message["tool_calls"] = calls.made
        self._regular = self._regular and calls.regular

        unsent = [] if stream.held_from is None else stream.deltas[stream.held_from :]
        choice = {"message": message, "finish_reason": stream.finish_reason}
        return msgspec.structs.replace(
            attempt_of(choice, self._envelope, self._after.index if self._after else number),
            held=[kept for delta in unsent if (kept := self._continued(delta))],
            sent=stream.sent,
        )


class _Calls:
    """Joins fragments into calls, and notes whether an SDK would join them the same way."""

    def __init__(self) -> None:
        self.made: list[Json] = []
        self.regular = True
        self._by_index: dict[Any, Json] = {}
        self._by_id: dict[str, Json] = {}

    def add(self, fragment: Json) -> None:
        index, call_id = fragment.get("index"), fragment.get("id")
        kind = "custom" if fragment.get("custom") else "function"
        part = fragment.get(kind) or {}
        call = self._by_index.get(index)
        if call_id and call and call.get("id") not in (None, call_id):
            call = None if part.get("name") else self._by_id.get(call_id, call)
        elif call and not call_id and _starts_another(part, call.get(kind) or {}):
            call = None
        if call is None:
            self.regular = self.regular and index == len(self.made)
            call = {k: v for k, v in fragment.items() if v and k not in ("index", kind)}
            call |= {"type": kind, kind: {}}
            self.made.append(call)
            self._by_index[index] = self._by_id[call_id or ""] = call
        else:
            self.regular = self.regular and not call_id and not part.get("name")
            for name, value in fragment.items():
                if value and name != "index":
                    call.setdefault(name, value)
            if part.get("name") == call[kind].get("name"):
                part = part | {"name": None}
        self.regular = self.regular and type(part.get("arguments") or "") is str
        _append(call[kind], part)


def attempt_of(choice: Json, envelope: Json, index: int) -> Attempt:
    message = choice["message"]
    made = [_call(each) for each in message.get("tool_calls") or ()]
    if _has_legacy_call(message):
        made.append(_call({"function": message["function_call"]}))
    content = message.get("content")
    draft = Draft(tuple(made), content if isinstance(content, str) else None)
    return Attempt(draft, [choice], envelope, index=index)


def chunk(envelope: Json, index: int, delta: Json, finish_reason: str | None = None) -> bytes:
    choice = {"index": index, "delta": delta, "finish_reason": finish_reason}
    return sse.event(envelope | {"choices": [choice]}, named=False)


def _call(made: Json) -> Call:
    custom, function = made.get("custom") or {}, made.get("function") or {}
    name = custom.get("name") or function.get("name")
    if not isinstance(name, str) or (custom.get("name") and function.get("name")):
        return Call.unreadable("unnamed", "it does not name exactly one tool")
    inner, read = (custom, "input") if custom.get("name") else (function, "arguments")
    others = [*made.items(), *(item for item in inner.items() if item[0] != read)]
    if any(value and fold(key) in ARGUMENTS for key, value in others):
        return Call.unreadable(name, f"its arguments are not all in `{read}`")
    if custom.get("name"):
        return Call.of(name, {"input": custom.get("input") or ""})
    return Call.parse(name, json_text(function.get("arguments") or "").encode())


def _starts_another(part: Json, function: Json) -> bool:
    """For calls with neither ids nor indexes of their own: the last one is already whole."""
    so_far = function.get("arguments")
    if not (part.get("name") and so_far and json_text(part.get("arguments") or "").startswith("{")):
        return False
    return not Call.parse("", so_far.encode()).fault


def _has_call(delta: Json) -> bool:
    return bool(delta.get("tool_calls") or _has_legacy_call(delta))


def _has_legacy_call(message: Json) -> bool:
    """Some servers send the field with every reply, left blank."""
    return any((message.get("function_call") or {}).values())


def _append(joined: Json, part: Json) -> None:
    for name, value in part.items():
        if value is not None:
            joined[name] = joined.get(name, "") + json_text(value)


def _add_detail(details: list[Json], detail: Json) -> None:
    last = details[-1] if details else {}
    if any(last.get(key) != detail.get(key) for key in ("type", "index")) or "data" in detail:
        details.append(dict(detail))
        return
    _append(last, {key: detail.get(key) for key in ("text", "summary", "signature")})
