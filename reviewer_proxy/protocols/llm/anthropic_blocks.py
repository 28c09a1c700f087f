"""Anthropic's content blocks and tools, in the forms that review reads."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from reviewer_proxy.core.calls import Call, Draft
from reviewer_proxy.core.conversation import Function, Message, Part, ToolCall
from reviewer_proxy.core.toolset import ANY_MEMBER, ToolSet
from reviewer_proxy.protocols.decoding import decode
from reviewer_proxy.protocols.llm.exchange import Attempt, Json
from reviewer_proxy.protocols.llm.history import History, result_message
from reviewer_proxy.protocols.review_api import Definition, toolset_of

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
    status: Any = None
    toolset_name: str | None = None
    tool: Any = None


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


def history(messages: bytes) -> History:
    turns = decode(messages, list[_Turn], "messages")
    blocks = (b for turn in turns if isinstance(turn.content, list) for b in turn.content)
    added = (b.tool.get("definition") for b in blocks if b.type == "tool_addition")
    converted = (message for turn in turns if turn.content for message in _messages(turn))
    return History.of(converted, map(_definition, filter(None, added)))


def system_messages(system: bytes) -> list[Message]:
    content = decode(system, str | list[_Block], "system")  # type: ignore[arg-type]
    return list(_messages(_Turn("system", content)))


def hosted_sources(first: Attempt) -> list[Message]:
    """What a hosted tool found in this very reply may be where a value came from."""
    kinds = (block["type"] for block in first.output)
    return [Message("assistant", [Part(kind)]) for kind in kinds if kind in _HOSTED_CALLS]


def toolset(tools: bytes, added: Sequence[Definition] = ()) -> ToolSet:
    if not added:
        return _declared(tools)
    return toolset_of([*map(_definition, decode(tools, list[Json], "tools")), *added])


@lru_cache(maxsize=64)
def _declared(tools: bytes) -> ToolSet:
    return toolset_of(map(_definition, decode(tools, list[Json], "tools")))


def _definition(tool: Json) -> Definition:
    """A built-in tool has a name and no schema, and a toolset has only its family."""
    name = tool.get("name") or f"{tool.get('type', '').partition('_toolset')[0]}.{ANY_MEMBER}"
    return name, tool.get("description"), tool.get("input_schema")


def _messages(turn: _Turn) -> Iterator[Message]:
    if not isinstance(turn.content, list):
        yield Message(turn.role, turn.content)
        return
    parts, calls = [], []
    for block in turn.content:
        if block.type == "tool_use":
            function = Function(block.name, str(block.input, "utf-8"), block.toolset_name)
            calls.append(ToolCall(block.id, function))
        elif block.type == "tool_result":
            yield result_message(block.tool_use_id, _result(block), block.status, block.is_error)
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
    return str(content)
