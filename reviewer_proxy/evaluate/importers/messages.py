"""Brings the messages and tool definitions of each API and framework to one form."""

import contextlib
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from reviewer_proxy.core.conversation import Function, Message, Part, ToolCall
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.protocols.decoding import decode
from reviewer_proxy.protocols.llm import anthropic_blocks, responses_items
from reviewer_proxy.protocols.llm.exchange import Json
from reviewer_proxy.protocols.llm.history import result_message
from reviewer_proxy.protocols.tool_calls import ROLE_ALIASES, AnyCall

_ROLES = {r: r for r in ("system", "developer", "user", "assistant", "tool")} | ROLE_ALIASES
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking")
_RESPONSES_ITEMS = ("_call", "_output", "reasoning", "mcp_list_tools")


def as_text(value: Any) -> str:
    """Keys are sorted, so that the text does not depend on how the file was saved."""
    return value if isinstance(value, str) else msgspec.json.encode(value, order="sorted").decode()


def unpacked(value: Any) -> Any:
    """Exporters keep JSON in strings, some of them twice over."""
    with contextlib.suppress(BadInput):
        while isinstance(value, str) and value.startswith(("{", "[", '"')):
            value = decode(value.encode(), object)
    return value


def is_message(value: Any) -> bool:
    if not isinstance(value, dict) or "messages" in value:
        return False
    return "role" in value or str(value.get("type")).endswith(_RESPONSES_ITEMS)


def read_messages(items: Any) -> list[Message]:
    if not isinstance(items, list):
        raise BadInput("the messages are not a list")
    messages: list[Message] = []
    for index, item in enumerate(items):
        if not is_message(item):
            raise BadInput(f"message {index} is not an object with a `role`")
        for message in map(_plain, _converted(item)):
            follows_assistant = messages and messages[-1].role == "assistant"
            # The Responses API spreads one turn over several items.
            if message.tool_calls and "role" not in item and follows_assistant:
                calls = (messages[-1].tool_calls or []) + message.tool_calls
                message = replace(messages.pop(), tool_calls=calls)
            messages.append(message)
    return messages


def read_system(instructions: Any) -> list[Message]:
    """The instructions that some APIs keep apart from the messages."""
    if not instructions:
        return []
    key = "parts" if isinstance(instructions, list) else "content"
    return read_messages([{"role": "system", key: instructions}])


def read_tools(tools: Any) -> list[Json]:
    if not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        raise BadInput("the tools are not a list of objects")
    flat = (tool.get("function") or tool.get("custom") or tool for tool in tools)
    return [
        {"type": "function", "function": known(name=name, description=about, parameters=schema)}
        for name, about, schema in responses_items.definitions(map(_with_parameters, flat))
    ]


def known(**values: Any) -> Json:
    return {key: value for key, value in values.items() if value is not None}


def _with_parameters(tool: Json) -> Json:
    schema = tool.get("parameters") or tool.get("parameters_json_schema") or tool.get("inputSchema")
    return tool | {"parameters": unpacked(schema)}


def _converted(item: Json) -> Iterator[Message]:
    content = item.get("content")
    if "role" not in item:
        yield from responses_items.messages([item])
    elif "parts" in item:
        yield from _from_parts(item["role"], item["parts"])
    elif _are_parts(content) and any(part["type"] in _ANTHROPIC_BLOCKS for part in content or ()):
        yield from anthropic_blocks.history(as_text([item]).encode()).messages
    else:
        yield _from_chat(item)


def _are_parts(content: Any) -> bool:
    return isinstance(content, list) and all(isinstance(p, dict) and "type" in p for p in content)


def _from_chat(item: Json) -> Message:
    content = item.get("content")
    if _are_parts(content):
        content = [Part(part["type"], part.get("text")) for part in content or ()]
    elif content is not None:
        content = as_text(content)
    calls = item.get("tool_calls") or (item.get("additional_kwargs") or {}).get("tool_calls") or []
    if legacy := item.get("function_call"):
        calls = [*calls, legacy]
    if not calls and isinstance(content, list) and any("call" in part.type for part in content):
        raise BadInput("a tool call is neither in `tool_calls` nor a `tool_use` block")
    answers = _id(item.get("tool_call_id"))
    if _ROLES.get(str(item["role"]).strip().lower()) == "tool":
        return result_message(answers, content, item.get("status"), item.get("is_error"))
    return Message(item["role"], content, list(map(_call, calls)) or None, answers)


def _from_parts(role: str, parts: list[Json]) -> Iterator[Message]:
    """OpenTelemetry's GenAI form."""
    said, calls = [], []
    for part in parts:
        if part["type"] == "tool_call":
            calls.append(_call(part))
        elif part["type"] == "tool_call_response":
            yield Message("tool", _result(part), None, _id(part.get("id")))
        elif part["type"] == "text":
            said.append(Part("text", part.get("content", part.get("text"))))
        elif part["type"] not in ("reasoning", "thinking"):
            said.append(Part(part["type"]))
    if said or calls:
        yield Message(role, said, calls or None)


def _result(part: Json) -> str:
    result = part.get("response", part.get("result", ""))
    inner = unpacked(result)
    if isinstance(inner, dict) and inner.get("type") == "function_result":
        result = inner.get("result", inner)  # Microsoft's Agent Framework wraps it.
    return as_text(result)


def _call(call: Json) -> ToolCall:
    read = AnyCall.read(msgspec.json.encode(call, order="sorted"))
    return ToolCall(read.id or None, Function(read.name, read.arguments.decode() or "{}"))


def _id(value: Any) -> str | None:
    return None if value in (None, "") else str(value)


def _plain(message: Message) -> Message:
    """One spelling for what sources spell in several ways."""
    if not (role := _ROLES.get(str(message.role).strip().lower())):
        raise BadInput(f"the role {message.role!r} is not system, user, assistant or tool")
    content = message.text if message.is_all_text else message.content
    if message.tool_calls and not content:
        content = None
    return replace(message, role=role, content=content)
