"""Reads tool calls in any framework's form, proposed or past. None is ever half read."""

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, Self

import msgspec
from msgspec import Raw

from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.conversation import Function, Message, Part, ToolCall, Transcript
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.core.strict_json import RawJson
from reviewer_proxy.protocols.decoding import decode, members
from reviewer_proxy.protocols.keys import ARGUMENTS, fold

NAMES = frozenset(("name", "toolname", "tool", "functionname", "function"))
WRAPPERS = frozenset(("function", "custom", "functioncall", "tooluse", "toolcall"))
#: In order of preference: a Responses item has an `id` too, which no result refers to.
IDS = ("callid", "toolcallid", "tooluseid", "id")
ROLE_ALIASES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool"}
_NAMESPACES = frozenset(("namespace", "toolsetname", "serverlabel"))
_KNOWN = frozenset((*NAMES, *IDS, *_NAMESPACES, *ARGUMENTS, "type"))
_LONGEST_NAME = 512

# What SDKs keep beside a call.
_BOOKKEEPING = re.compile(
    r"index|status|state|async|dynamic|invalid|title|view|execution|createdby|caller|cachecontrol"
    r"|extras?|extracontent|willcontinue|parsedarguments|.*(error|kind|id|signature|metadata|meta)"
    r"|provider.*"
)
_ARGUMENT_LIKE = re.compile("arg|param|input|payload")
_JSON_OBJECT = re.compile(r'\s*\{\s*["}]')
_EMPTY = (b"{}", b"[]", b'""')
_CALL_PARTS = {"tooluse", "toolcall", "functioncall"}
_ABOUT_TOOLS = re.compile("(tool|function)(call|use|result|response|return|invocation)")
_RESULT_CONTENT: Any = str | list[Part]


class Fields(dict[str, bytes]):
    """An object's members by folded key, less those that are null."""

    @classmethod
    def read(cls, data: bytes | Raw, what: str) -> Self:
        return cls().adding(members(data, what), what)

    def adding(
        self, given: Iterable[tuple[str, Raw]], what: str, *, keep: Collection[str] = ()
    ) -> Self:
        """A key may come again only with the same value, unless it is one to `keep` as it was."""
        for written, raw in given:
            key, value = fold(written), bytes(raw)
            if value != b"null" and self.setdefault(key, value) != value and key not in keep:
                raise BadInput(f"{what} has `{written[:64]}` twice, with different values")
        return self

    def text(self, key: str) -> str:
        return decode(self[key], str, f"`{key}`") if key in self else ""

    def one_of(self, keys: frozenset[str], what: str) -> bytes:
        """The value under whichever of the keys is there, or nothing."""
        found = sorted(keys.intersection(self))
        if len({self[key] for key in found}) > 1:
            raise BadInput(f"a tool call has more than one {what}: `{'` and `'.join(found)}`")
        return self[found[0]] if found else b""

    @property
    def call_id(self) -> str | None:
        given = next((self[key] for key in IDS if key in self), None)
        return None if given is None else str(decode(given, object))


class AnyCall(msgspec.Struct, frozen=True):
    id: str | None
    name: str
    #: As JSON text, which may yet turn out to be broken.
    arguments: bytes
    namespace: str = ""

    @classmethod
    def read(cls, data: bytes | Raw) -> Self:
        fields = Fields.read(data, "a tool call")
        wrappers = [key for key in WRAPPERS.intersection(fields) if fields[key].startswith(b"{")]
        for wrapper in wrappers:
            inner = members(fields.pop(wrapper), "a tool call")
            fields.adding(inner, "a tool call", keep=("type", *IDS))
        is_free_text = "custom" in wrappers or b"custom" in fields.get("type", b"")
        call = cls.of(fields, is_free_text=is_free_text)
        for key in fields.keys() - _KNOWN:
            if _may_hold_arguments(key, fields[key], is_alone=call.arguments in (b"", b"{}")):
                raise unread_arguments(key)
        return call

    @classmethod
    def of(cls, fields: Fields, *, is_free_text: bool = False) -> Self:
        name = decode(fields.one_of(NAMES, "name") or b'""', str, "a tool call's name")
        if not 0 < len(name) <= _LONGEST_NAME:
            raise BadInput(f"a tool call has no function name of 1 to {_LONGEST_NAME} characters")
        arguments = fields.one_of(ARGUMENTS, "set of arguments")
        if arguments.startswith(b'"'):
            text = decode(arguments, str)
            may_be_free_text = "input" in fields or "toolinput" in fields
            if may_be_free_text and (is_free_text or not _JSON_OBJECT.match(text)):
                arguments = msgspec.json.encode({"input": text})
            else:
                arguments = text.encode()
        namespace = decode(fields.one_of(_NAMESPACES, "namespace") or b'""', str, "a namespace")
        return cls(fields.call_id, name, arguments, namespace)

    def as_call(self) -> Call:
        return Call.parse(self.name, self.arguments, self.namespace)

    def as_past_call(self) -> ToolCall:
        text = self.arguments.decode(errors="replace")
        return ToolCall(self.id, Function(self.name, text, self.namespace or None), type="function")


def sounds_like_arguments(key: str) -> bool:
    return bool(_ARGUMENT_LIKE.search(key))


def unread_arguments(key: str) -> BadInput:
    return BadInput(f"a tool call has `{key[:64]}`, which is not read; put all in `arguments`")


def _may_hold_arguments(key: str, value: bytes, *, is_alone: bool) -> bool:
    """With no arguments in sight, even a number may be one: `{"name": "refund", "amount": 9}`."""
    if value in _EMPTY or (_BOOKKEEPING.fullmatch(key) and not (is_alone and key.endswith("id"))):
        return False
    return is_alone or sounds_like_arguments(key) or value.startswith((b"{", b"[", b'"{'))


def read_transcript(data: bytes, *, whole: bool = True, strict: bool = False) -> Transcript:
    """Unless `strict`, a message that cannot be read is left out, and the rest are not `whole`."""
    with contextlib.suppress(BadInput):
        messages = decode(data, list[Message])
        if _are_plain(messages, data):
            return Transcript(messages, whole, RawJson(data))
    messages = []
    for index, item in enumerate(decode(data, list[Raw], "messages")):
        try:
            messages += list(_converted(item))
        except BadInput as error:
            if strict:
                raise BadInput(f"message {index} cannot be read: {error}") from None
            whole = False
    return Transcript(messages, whole, RawJson(msgspec.json.encode(messages)))


def _are_plain(messages: list[Message], data: bytes) -> bool:
    """Whether the quick reading, as Chat Completions and nothing else, has missed nothing."""
    asked: list[str | None] = []
    answered = set()
    for message in messages:
        if message.function_call or message.role in ROLE_ALIASES:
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
    if not (role := fields.text("role").lower()):
        raise BadInput("it has no `role`")
    role, calls = ROLE_ALIASES.get(role, role), _listed_calls(fields)
    content = fields.get("content") or fields.get("parts", b"null")
    said: str | list[Part] | None = None
    if content.startswith(b"["):
        said, results = _read_parts(content, calls)
        yield from results
        if results and not (said or calls):
            return
    elif content != b"null":
        said = decode(content, str, "`content`")
    if role == "tool":
        fields.pop("id", None)  # That is the message's own.
        yield _result(fields, said)
    else:
        yield Message(role, said or None, calls or None)


def _read_parts(content: bytes, calls: list[ToolCall]) -> tuple[list[Part], list[Message]]:
    """What was said, and the tools' results. Calls among the parts are added to `calls`."""
    said, results = [], []
    for raw in decode(content, list[Raw]):
        part = Fields.read(raw, "a part")
        kind = fold(part.text("type"))
        if kind in _CALL_PARTS or not WRAPPERS.isdisjoint(part):
            call = AnyCall.read(raw).as_past_call()
            # LangChain gives a call twice: as the provider's block, and in `tool_calls`.
            calls += [] if call.id and call.id in [each.id for each in calls] else [call]
        elif kind == "toolresult" and "tooluseid" in part:
            given = decode(part.get("content", b'""'), _RESULT_CONTENT, "a result")
            results.append(_result(part, given))
        elif _ABOUT_TOOLS.match(kind) or any(map(_ABOUT_TOOLS.match, part)):
            raise BadInput("give a tool's result as a message with the role `tool`")
        else:
            text = part.text("text") if "text" in part else None
            said.append(Part(part.text("type") or "text", text))
    return said, results


def _listed_calls(message: Fields) -> list[ToolCall]:
    listed = decode(message.get("toolcalls", b"[]"), list[Raw], "`tool_calls`")
    legacy = message.get("functioncall", b"{}")
    if not listed and "toolinvocations" in message:
        raise BadInput("give a past call in `tool_calls`")
    calls = [AnyCall.read(each).as_past_call() for each in listed]
    if any(decode(legacy, dict[str, object], "`function_call`").values()):  # Some leave it blank.
        calls.append(AnyCall.read(legacy).as_past_call())
    return calls


def _result(fields: Fields, content: str | list[Part] | None) -> Message:
    is_error = fields.get("iserror") == b"true" or None
    status = decode(fields.get("status", b"null"), object)
    return Message("tool", content, None, fields.call_id, None, is_error, status)
