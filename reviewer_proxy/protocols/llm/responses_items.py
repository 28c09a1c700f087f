"""The items and tools of OpenAI's Responses API, in the forms that review reads."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from reviewer_proxy.core.calls import Call, Draft
from reviewer_proxy.core.conversation import Function, Message, Part, ToolCall
from reviewer_proxy.core.toolset import ANY_MEMBER
from reviewer_proxy.protocols.llm.exchange import Json, json_text
from reviewer_proxy.protocols.llm.history import result_message
from reviewer_proxy.protocols.review_api import Definition

# Items that no client acts on. Any other kind, known or not, is held as a call.
_QUIET = {"reasoning", "reasoning_deadline", "current_time_reminder", "configuration_update"}
_QUIET |= {"additional_tools", "mcp_list_tools", "tool_search_output", "mcp_approval_response"}
_HOSTED = {"web_search_call", "file_search_call", "code_interpreter_call", "mcp_call", "program"}
_HOSTED |= {"image_generation_call", "clock_call"}
_ELSEWHERE = {"compaction", "item_reference"}
#: Calls whose answer has no place for text.
TEXTLESS = {"computer_call", "tool_search_call"}
_ONE_PIXEL = "data:image/gif;base64,R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
_BOOKKEEPING = ("type", "id", "call_id", "status", "caller", "created_by", "execution")


def kind_of(item: Json) -> str:
    return item.get("type") or ("message" if "role" in item else "item_reference")


def are_whole(items: Sequence[Json]) -> bool:
    """Whether none of them stands for history that the proxy cannot see."""
    return _ELSEWHERE.isdisjoint([item.get("type") or kind_of(item) for item in items])


def is_call(item: Json) -> bool:
    kind = kind_of(item)
    if kind == "message" or kind.endswith("_output"):
        return False
    if kind in _QUIET or kind in _HOSTED or kind in _ELSEWHERE:
        return False
    if kind == "shell_call":
        return bool((item.get("environment") or {}).get("type") != "container_reference")
    return kind == "function_call" or item.get("execution") != "server"


def call_of(item: Json) -> Call:
    name, arguments = _named(item)
    return Call.parse(name, arguments.encode(), _namespace(item) or "")


def draft(output: Sequence[Json]) -> Draft:
    said = (_message(item).text for item in output if kind_of(item) == "message")
    return Draft(tuple(map(call_of, filter(is_call, output))), "\n".join(said) or None)


def answer(kind: str, call_id: str, report: str) -> Json | None:
    """The item that tells the model why a call did not run, for the kinds that we know."""
    common = {"type": f"{kind}_output", "call_id": call_id}
    match kind:
        case "function_call" | "custom_tool_call":
            return common | {"output": report}
        case "local_shell_call":
            return common | {"id": call_id, "output": report}
        case "apply_patch_call":
            return common | {"status": "failed", "output": report}
        case "shell_call":
            outcome = {"type": "exit", "exit_code": 1}
            return common | {"output": [{"stdout": "", "stderr": report, "outcome": outcome}]}
        case "computer_call":
            return common | {"output": {"type": "computer_screenshot", "image_url": _ONE_PIXEL}}
        case "tool_search_call":
            return common | {"type": "tool_search_output", "execution": "client", "tools": []}
        case "mcp_approval_request":
            refusal = {"approval_request_id": call_id, "approve": False, "reason": report}
            return {"type": "mcp_approval_response"} | refusal
    return None


def reference(item: Json) -> tuple[str, str]:
    """The kind and the id by which a call is answered."""
    return kind_of(item), item.get("call_id") or item.get("id") or ""


def references(output: Sequence[Json]) -> list[tuple[str, str]]:
    return [reference(item) for item in output if is_call(item)]


def messages(items: Iterable[Json]) -> Iterator[Message]:
    for item in items:
        kind = item.get("type") or kind_of(item)
        # The commonest kinds come first and go the short way, since histories are long.
        if kind == "function_call":
            function = Function(item["name"], item.get("arguments"), item.get("namespace"))
            yield Message("assistant", None, [ToolCall(item.get("call_id"), function)])
        elif (
            kind == "function_call_output" and type(item["output"]) is str and "status" not in item
        ):
            yield Message("tool", item["output"], None, item.get("call_id"))
        elif kind == "message":
            yield _message(item)
        elif kind in _QUIET:
            continue
        elif kind.endswith("_call_output"):
            content = _content(item.get("output"))
            yield result_message(reference(item)[1], content, _status(item))
        elif is_call(item):
            function = Function(*_named(item), _namespace(item))
            yield Message("assistant", None, [ToolCall(reference(item)[1], function)])
        else:
            yield Message("assistant", [Part(kind)])


def definitions(tools: Iterable[Json], prefix: str = "") -> Iterator[Definition]:
    for tool in tools:
        kind = tool.get("type", "function")
        if kind == "namespace":
            yield from definitions(tool["tools"], f"{tool['name']}.")
        elif kind == "mcp":
            yield f"{tool['server_label']}.{ANY_MEMBER}", None, None
        else:
            name = tool.get("name") or kind.removesuffix("_use_preview")
            schema = tool.get("parameters") or tool.get("input_schema")
            yield prefix + name, tool.get("description"), schema


def added_definitions(items: Iterable[Json]) -> Iterator[Definition]:
    """Tools that arrived as items: by tool search, as additions, or from an MCP server."""
    for item in [each for each in items if "tools" in each]:
        tools = item["tools"]
        if isinstance(tools, dict):
            tools = tools.get("add") or tools.get("replace")
        if isinstance(tools, list):
            server = item.get("server_label")
            yield from definitions(tools, f"{server}." if server else "")


def _named(item: Json) -> tuple[str, str]:
    """A built-in tool's name is its call's type, as in `shell` for `shell_call`."""
    kind = kind_of(item)
    name = item.get("name") or kind.removesuffix("_call")
    if kind == "custom_tool_call":
        return name, json_text({"input": item.get("input") or ""})
    if kind == "function_call" or "arguments" in item:
        return name, json_text(item.get("arguments") or "")
    return name, json_text({k: v for k, v in item.items() if k not in _BOOKKEEPING})


def _namespace(item: Json) -> str | None:
    return item.get("namespace") or item.get("server_label")


def _status(answer: Json) -> object:
    status = answer.get("status")
    if answer["type"] != "shell_call_output" or status == "in_progress":
        return status
    endings = [each["outcome"].get("exit_code") for each in answer["output"]]
    if None in endings:  # It timed out.
        return "incomplete"
    return "failed" if any(endings) else status


def _message(item: Json) -> Message:
    return Message(item.get("role") or "assistant", _content(item.get("content")))


def _content(content: Any) -> str | list[Part]:
    if isinstance(content, str):
        return content
    if isinstance(content, dict) and "type" in content:
        content = [content]
    if isinstance(content, list) and all("type" in part for part in content):
        return [Part(part["type"], part.get("text", part.get("refusal"))) for part in content]
    return json_text(content)
