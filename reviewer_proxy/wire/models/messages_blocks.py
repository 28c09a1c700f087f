"""Anthropic's content blocks and tools, in the forms that review reads."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from reviewer_proxy.domain.calls import Call, Draft
from reviewer_proxy.domain.catalogue import ANY_MEMBER, Catalogue
from reviewer_proxy.domain.conversation import Function, Message, Part, ToolCall, Transcript
from reviewer_proxy.wire.chat import catalogue_of, decode, transcript_of
from reviewer_proxy.wire.models.exchange import Attempt, Json

_HOSTED_CALLS = ("server_tool_use", "mcp_tool_use")
_THINKING = ("thinking", "redacted_thinking")
_NO_EVIDENCE = (*_THINKING, "tool_addition", "tool_removal", "tool_reference")


class _Block(msgspec.Struct, gc=False):
    type: str
    text: str | None = None
    id: str | None = None
    name: str = ""
    input: msgspec.Raw = msgspec.Raw(b"")
    tool_use_id: str | None = None
    content: Any = None
    is_error: bool | None = None


class _Turn(msgspec.Struct, gc=False):
    role: str
    content: str | list[_Block] | None = None


def is_call(block: Json) -> bool:
    """A block of a new kind counts as a call if it looks at all like one."""
    kind = block["type"]
    return kind not in _HOSTED_CALLS and ("tool_use" in kind or "input" in block)


def is_thinking(block: Json) -> bool:
    return block["type"] in _THINKING


def draft(blocks: Sequence[Json], inputs: Sequence[bytes]) -> Draft:
    calls = (
        Call.parse(b.get("name") or b["type"], text, b.get("toolset_name") or "")
        for b, text in zip(blocks, inputs, strict=True)
        if is_call(b)
    )
    return Draft(tuple(calls), "".join(b["text"] for b in blocks if b["type"] == "text") or None)


def transcript(system: bytes, messages: bytes, first: Attempt) -> Transcript:
    turns = [
        _Turn("system", decode(system, str | list[_Block], "system")),  # type: ignore[arg-type]
        *decode(messages, list[_Turn], "messages"),
    ]
    converted = [message for turn in turns if turn.content for message in _messages(turn)]
    # What a hosted tool found in this very reply may be where a value came from.
    if hosted := [Part(block["type"]) for block in first.output if block["type"] in _HOSTED_CALLS]:
        converted.append(Message("assistant", hosted))
    return transcript_of(converted + first.unseen_sources())


def catalogue(tools: bytes, messages: bytes) -> Catalogue:
    if b'"tool_addition"' not in messages:
        return _declared(tools)
    turns = (turn["content"] for turn in decode(messages, list[Json]))
    blocks = (block for content in turns if isinstance(content, list) for block in content)
    added = [b["tool"].get("definition") for b in blocks if b["type"] == "tool_addition"]
    return _catalogue([*decode(tools, list[Json], "tools"), *filter(None, added)])


@lru_cache(maxsize=64)
def _declared(tools: bytes) -> Catalogue:
    return _catalogue(decode(tools, list[Json], "tools"))


def _catalogue(tools: list[Json]) -> Catalogue:
    """A built-in tool has a name and no schema, and a toolset has only its family."""
    return catalogue_of(
        (
            tool.get("name") or f"{tool.get('type', '').partition('_toolset')[0]}.{ANY_MEMBER}",
            tool.get("description"),
            tool.get("input_schema"),
        )
        for tool in tools
    )


def _messages(turn: _Turn) -> Iterator[Message]:
    if not isinstance(turn.content, list):
        yield Message(turn.role, turn.content)
        return
    parts, calls = [], []
    for block in turn.content:
        if block.type == "tool_use":
            calls.append(ToolCall(block.id, Function(block.name, str(block.input, "utf-8"))))
        elif block.type == "tool_result":
            yield Message("tool", _result(block), None, block.tool_use_id)
        elif block.type not in _NO_EVIDENCE:
            parts.append(Part(block.type, block.text))
    if parts or calls:
        yield Message(turn.role, parts or None, calls or None)


def _result(block: _Block) -> str | list[Part]:
    content = block.content or ""
    if isinstance(content, list):
        parts = [Part(p["type"], p.get("text")) for p in content if p["type"] not in _NO_EVIDENCE]
        if any(part.text is None for part in parts):
            return parts
        content = Message("tool", parts).text
    return f"Error: {content}" if block.is_error else str(content)
