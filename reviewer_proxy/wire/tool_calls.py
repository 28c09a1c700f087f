"""Reads a tool call in any framework's form. Arguments are read whole, or the call is refused."""

import re
from collections.abc import Collection
from typing import Self

import msgspec
from msgspec import Raw

from reviewer_proxy.domain.calls import Call
from reviewer_proxy.domain.conversation import Function, ToolCall
from reviewer_proxy.domain.errors import BadInput
from reviewer_proxy.wire.decoding import decode, members
from reviewer_proxy.wire.keys import ARGUMENTS, fold

NAMES = frozenset(("name", "toolname", "tool", "functionname", "function"))
WRAPPERS = frozenset(("function", "custom", "functioncall", "tooluse", "toolcall"))
#: In order of preference: a Responses item has an `id` too, which no result refers to.
IDS = ("callid", "toolcallid", "tooluseid", "id")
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


class Fields(dict[str, bytes]):
    """An object's members by folded key, less those that are null."""

    @classmethod
    def read(cls, data: bytes | Raw, what: str) -> Self:
        return cls().adding(data, what)

    def adding(self, data: bytes | Raw, what: str, *, keep: Collection[str] = ()) -> Self:
        """A key may come again only with the same value, unless it is one to `keep` as it was."""
        for written, raw in members(data, what):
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
            fields.adding(fields.pop(wrapper), "a tool call", keep=("type", *IDS))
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
