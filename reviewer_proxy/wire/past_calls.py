"""Reads a client's messages, so that no past call or result is missed for the form it is in."""

import contextlib
import re
from collections.abc import Iterator

import msgspec
from msgspec import Raw

from reviewer_proxy.domain.conversation import Message, Part, ToolCall, Transcript
from reviewer_proxy.domain.errors import BadInput
from reviewer_proxy.domain.verbatim import Verbatim
from reviewer_proxy.wire.decoding import decode
from reviewer_proxy.wire.keys import fold
from reviewer_proxy.wire.tool_calls import WRAPPERS, AnyCall, Fields

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool"}
_CALL_PARTS = {"tooluse", "toolcall", "functioncall"}
_ABOUT_TOOLS = re.compile("(tool|function)(call|use|result|response|return|invocation)")


def read_transcript(data: bytes, *, whole: bool = True, strict: bool = False) -> Transcript:
    """Unless `strict`, a message that cannot be read is left out, and the rest are not `whole`."""
    with contextlib.suppress(BadInput):
        messages = decode(data, list[Message])
        if _are_plain(messages, data):
            return Transcript(messages, whole, Verbatim(data))
    messages = []
    for index, item in enumerate(decode(data, list[Raw], "messages")):
        try:
            messages += list(_converted(item))
        except BadInput as error:
            if strict:
                raise BadInput(f"message {index} cannot be read: {error}") from None
            whole = False
    return Transcript(messages, whole, Verbatim(msgspec.json.encode(messages)))


def _are_plain(messages: list[Message], data: bytes) -> bool:
    """Whether the quick reading, as Chat Completions and nothing else, has missed nothing."""
    asked: list[str | None] = []
    answered = set()
    for message in messages:
        if message.function_call or message.role in _ROLES:
            return False
        if message.role == "tool":
            answered.add(message.tool_call_id)
        if message.tool_calls:
            for call in message.tool_calls:
                if call.custom or not call.function:
                    return False
                asked.append(call.id)
        elif message.content is None:
            return False
        if type(message.content) is list and any(map(_may_be_a_call, message.content)):
            return False
    return answered.issubset(asked) and data.count(b'"arguments"') <= len(asked)


def _may_be_a_call(part: Part) -> bool:
    return part.text is None and part.type not in ("image_url", "input_audio", "file", "refusal")


def _converted(item: Raw) -> Iterator[Message]:
    fields = Fields.read(item, "it")
    if not (role := fields.text("role")):
        raise BadInput("it has no `role`")
    role = _ROLES.get(role.lower(), role.lower())
    calls = list(_listed_calls(fields))
    content = fields.get("content") or fields.get("parts", b"null")
    if not content.startswith(b"["):
        said: str | list[Part] | None = (
            decode(content, str, "`content`") if content != b"null" else None
        )
    else:
        said, results = [], []
        for raw in decode(content, list[Raw]):
            part = Fields.read(raw, "a part")
            kind = fold(part.text("type"))
            if kind in _CALL_PARTS or not WRAPPERS.isdisjoint(part):
                call = AnyCall.read(raw).as_past_call()
                # LangChain gives a call twice: as the provider's block, and in `tool_calls`.
                calls += [] if call.id and call.id in [each.id for each in calls] else [call]
            elif kind == "toolresult" and "tooluseid" in part:
                results.append(_result(part, _parts(part.get("content", b'""'))))
            elif _ABOUT_TOOLS.match(kind) or any(map(_ABOUT_TOOLS.match, part)):
                raise BadInput("give a tool's result as a message with the role `tool`")
            else:
                said.append(
                    Part(part.text("type") or "text", part.text("text") if "text" in part else None)
                )
        yield from results
        if results and not (said or calls):
            return
    if role == "tool":
        fields.pop("id", None)  # That is the message's own.
        yield _result(fields, said)
    else:
        yield Message(role, said or None, calls or None)


def _listed_calls(message: Fields) -> Iterator[ToolCall]:
    listed = decode(message.get("toolcalls", b"[]"), list[Raw], "`tool_calls`")
    legacy = message.get("functioncall", b"{}")
    if not listed and "toolinvocations" in message:
        raise BadInput("give a past call in `tool_calls`")
    yield from (AnyCall.read(each).as_past_call() for each in listed)
    if any(decode(legacy, dict[str, object], "`function_call`").values()):  # Some leave it blank.
        yield AnyCall.read(legacy).as_past_call()


def _parts(content: bytes) -> str | list[Part]:
    return decode(content, str | list[Part], "a result")  # type: ignore[arg-type]


def _result(fields: Fields, content: str | list[Part] | None) -> Message:
    is_error = fields.get("iserror") == b"true" or None
    status = decode(fields.get("status", b"null"), object)
    return Message("tool", content, None, fields.call_id, None, is_error, status)
