"""The review API's requests, which are in Chat Completions form or near it."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import UNSET, Meta, Raw, UnsetType

from reviewer_proxy.core.calls import Draft
from reviewer_proxy.core.conversation import Transcript
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.core.schema import Schema
from reviewer_proxy.core.strict_json import RawJson
from reviewer_proxy.core.toolset import Tool, ToolSet
from reviewer_proxy.protocols.decoding import decode, members
from reviewer_proxy.protocols.keys import fold
from reviewer_proxy.protocols.tool_calls import AnyCall
from reviewer_proxy.protocols.tool_calls import read_transcript as read_transcript

MAX_CANDIDATES = 32
MAX_CALLS = 128

#: A tool's name, description and parameters.
Definition = tuple[str, str | None, Any]

_S = TypeVar("_S", bound=msgspec.Struct)
_NULL = Raw(b"null")
_LARGEST_CACHED_TOOLS = 2**20
_CALLS_KEY = re.compile("(invalid)?(tool|function)?(calls?|uses?)|parts|candidates?|drafts?")

_ToolCalls = Annotated[list[Raw], Meta(max_length=MAX_CALLS)]


class Candidate(msgspec.Struct):
    content: str | UnsetType | None = UNSET
    tool_calls: _ToolCalls | UnsetType | None = UNSET
    function_call: Raw = _NULL
    #: Where LangChain keeps the provider's own form of the calls.
    additional_kwargs: dict[str, Any] | None = None

    @property
    def calls(self) -> list[AnyCall]:
        legacy = [] if self.function_call == _NULL else [self.function_call]
        return list(map(AnyCall.read, (self.tool_calls or []) + legacy))

    def as_draft(self) -> Draft:
        calls, extras = self.calls, self.additional_kwargs or {}
        # A misspelt key must not read as a draft with no call, which would be approved.
        if self.tool_calls is UNSET and not (self.content or calls):
            raise BadInput("a candidate needs content or tool_calls")
        if not calls and (extras.get("tool_calls") or extras.get("function_call")):
            raise BadInput("a candidate's calls belong in tool_calls, not additional_kwargs")
        return Draft(tuple(call.as_call() for call in calls), self.content or None)


class ConversationBody(msgspec.Struct):
    messages: Raw = _NULL
    tools: Raw = _NULL
    complete: bool = True

    def transcript(self) -> Transcript | None:
        if self.messages == _NULL:
            return None
        return read_transcript(bytes(self.messages), whole=self.complete, strict=True)

    def toolset(self) -> ToolSet | None:
        return None if self.tools == _NULL else read_toolset(bytes(self.tools))


class ReviewBody(ConversationBody):
    tool_calls: _ToolCalls | UnsetType | None = UNSET
    candidates: Annotated[list[Raw], Meta(max_length=MAX_CANDIDATES)] | None = None
    backend: str = ""
    reports_results: bool = False

    @classmethod
    def read(cls, data: bytes) -> "ReviewBody":
        return read_whole(data, cls, "the request")

    def proposed(self) -> list[Candidate]:
        if self.tool_calls and self.candidates:
            raise BadInput("give tool_calls or candidates, not both")
        if self.candidates is not None and not self.tool_calls:
            return [read_whole(bytes(each), Candidate, "a candidate") for each in self.candidates]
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


def read_whole(data: bytes, shape: type[_S], what: str) -> _S:
    """Refuses an object with calls under a key that the shape would pass over."""
    unread = set(shape.__struct_fields__)
    for key, value in members(data, what):
        if key in unread:
            unread.remove(key)
        elif key in shape.__struct_fields__:
            raise BadInput(f"{what} has `{key}` twice")
        elif _CALLS_KEY.fullmatch(fold(key)) and bytes(value) not in (b"null", b"[]"):
            raise BadInput(f"{what} has `{key}`, which is not read; put its calls in `tool_calls`")
    return decode(data, shape, what)


def toolset_of(definitions: Iterable[Definition]) -> ToolSet:
    return read_toolset(msgspec.json.encode([_Definition(*each) for each in definitions]))


def read_toolset(data: bytes) -> ToolSet:
    """An agent sends the same tools with every request, so each list is read once."""
    return (_cached_toolset if len(data) <= _LARGEST_CACHED_TOOLS else _toolset)(data)


def _toolset(data: bytes) -> ToolSet:
    declared = decode(data, list[_Declaration], "tools")
    definitions = (each.function or each.custom or each for each in declared)
    tools = {
        each.name: Tool(each.name, each.description or "", Schema(each.parameters or True))
        for each in definitions
        if each.name
    }
    return ToolSet(tools, closed=True, source=RawJson(data))


_cached_toolset = lru_cache(maxsize=128)(_toolset)
