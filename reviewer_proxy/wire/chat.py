"""The review API's requests, which are in Chat Completions form."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Raw, UnsetType

from reviewer_proxy.domain.calls import Call, Draft
from reviewer_proxy.domain.catalogue import Catalogue, Tool
from reviewer_proxy.domain.conversation import Message, Transcript
from reviewer_proxy.domain.conversation import ToolCall as PastCall
from reviewer_proxy.domain.errors import BadInput
from reviewer_proxy.domain.schema import Schema
from reviewer_proxy.domain.verbatim import Verbatim
from reviewer_proxy.wire.decoding import decode

MAX_CANDIDATES = 32
MAX_CALLS = 128

#: A tool's name, description and parameters.
Definition = tuple[str, str | None, Any]

_NULL = Raw(b"null")
_LARGEST_CACHED_TOOLS = 2**20


class _Invocation(msgspec.Struct):
    name: Annotated[str, Meta(max_length=512)] | None = None
    #: JSON text, as models send it, or an object.
    arguments: Raw = _NULL
    #: A custom tool's free text.
    input: str | None = None

    def as_call(self) -> Call:
        if not self.name:
            raise BadInput("a tool call has no function name")
        if self.input is not None:
            return Call.of(self.name, {"input": self.input})
        text = b"" if self.arguments == _NULL else bytes(self.arguments)
        if text.startswith(b'"'):
            text = decode(text, str).encode()
        return Call.parse(self.name, text)


class ToolCall(_Invocation):
    id: str | None = None
    function: _Invocation | None = None
    custom: _Invocation | None = None

    def invocation(self) -> _Invocation:
        if sum(map(bool, (self.function, self.custom, self.name))) > 1:
            raise BadInput("a tool call names more than one function")
        return self.function or self.custom or self


_ToolCalls = Annotated[list[ToolCall], Meta(max_length=MAX_CALLS)]


class Candidate(msgspec.Struct):
    content: str | UnsetType | None = UNSET
    tool_calls: _ToolCalls | UnsetType | None = UNSET
    function_call: ToolCall | None = None

    @property
    def calls(self) -> list[ToolCall]:
        legacy = [self.function_call] if self.function_call else []
        return (self.tool_calls or []) + legacy

    def as_draft(self) -> Draft:
        # A misspelt key must not read as a draft with no call, which would be approved.
        if self.tool_calls is UNSET and not (self.content or self.function_call):
            raise BadInput("a candidate needs content or tool_calls")
        calls = tuple(call.invocation().as_call() for call in self.calls)
        return Draft(calls, self.content or None)


class ConversationBody(msgspec.Struct):
    messages: Raw = _NULL
    tools: Raw = _NULL
    complete: bool = True

    def transcript(self) -> Transcript | None:
        if self.messages == _NULL:
            return None
        return read_transcript(bytes(self.messages), whole=self.complete)

    def catalogue(self) -> Catalogue | None:
        return None if self.tools == _NULL else read_catalogue(bytes(self.tools))


class ReviewBody(ConversationBody):
    tool_calls: _ToolCalls | UnsetType | None = UNSET
    candidates: Annotated[list[Candidate], Meta(max_length=MAX_CANDIDATES)] | None = None
    backend: str = ""

    def proposed(self) -> list[Candidate]:
        if self.tool_calls and self.candidates:
            raise BadInput("give tool_calls or candidates, not both")
        if self.candidates is not None and not self.tool_calls:
            return self.candidates
        if self.tool_calls is UNSET:
            raise BadInput("the request needs tool_calls or candidates")
        return [Candidate(tool_calls=self.tool_calls)]


class _Definition(msgspec.Struct):
    name: str | None = None
    description: str | None = None
    parameters: Any = None


class _Declaration(_Definition):
    function: _Definition | None = None
    custom: _Definition | None = None


def read_transcript(data: bytes, *, whole: bool = True) -> Transcript:
    messages = decode(data, list[Message], "messages")
    if any([message.function_call for message in messages]):  # noqa: C419
        messages = list(map(_with_tool_calls, messages))
    return Transcript(messages, whole, Verbatim(data))


def catalogue_of(definitions: Iterable[Definition]) -> Catalogue:
    return read_catalogue(msgspec.json.encode([_Definition(*each) for each in definitions]))


def _with_tool_calls(message: Message) -> Message:
    """Rewrite the legacy `function_call` and its `function` result."""
    if message.function_call:
        return Message(message.role, message.content, [PastCall(None, message.function_call)])
    return Message("tool", message.content) if message.role == "function" else message


def read_catalogue(data: bytes) -> Catalogue:
    """An agent sends the same tools with every request, so each list is read once."""
    return (_cached_catalogue if len(data) <= _LARGEST_CACHED_TOOLS else _catalogue)(data)


def _catalogue(data: bytes) -> Catalogue:
    declared = decode(data, list[_Declaration], "tools")
    definitions = (each.function or each.custom or each for each in declared)
    tools = {
        each.name: Tool(each.name, each.description or "", Schema(each.parameters or True))
        for each in definitions
        if each.name
    }
    return Catalogue(tools, closed=True, source=Verbatim(data))


_cached_catalogue = lru_cache(maxsize=128)(_catalogue)
