"""Reads spans as Langfuse, OTLP, Tempo and Jaeger write them in JSON.

Their attributes follow the GenAI, OpenLLMetry or OpenInference conventions.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from reviewer_proxy.core.conversation import Message
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.evaluate.importers.messages import (
    as_text,
    is_message,
    read_messages,
    read_system,
    read_tools,
    unpacked,
)
from reviewer_proxy.evaluate.importers.spans import AgentRun, LlmCall, Scores, Span, ToolRun
from reviewer_proxy.protocols.llm.exchange import Json

# Under any other name, such as `toxicity`, true may as well be bad news.
_MEANS_PASSED = re.compile(r"pass(ed)?|success|correct(ness)?|(user.?)?feedback", re.IGNORECASE)
_USERS = ("user.id", "enduser.id", "langfuse.user.id")
_SESSIONS = ("session.id", "gen_ai.conversation.id", "langfuse.session.id")
_RESULTS = ("gen_ai.tool.call.result", "tool_response", "gcp.vertex.agent.tool_response")


def read_trace(trace: Json) -> Span:
    """Who the trace belongs to and how it was scored, as a span that precedes the others."""
    # The traces API may list scores by id only.
    scores = [score for score in trace.get("scores") or () if isinstance(score, dict)]
    verdicts = [
        bool(score["value"])
        for score in scores
        if score.get("dataType") == "BOOLEAN" and _MEANS_PASSED.fullmatch(score["name"])
    ]
    comments = [f"{score['name']}: {score['comment']}" for score in scores if score.get("comment")]
    event = Scores(all(verdicts) if verdicts else None, sorted(comments))
    return Span(trace["id"], "", None, "", _get(trace, "user_id"), _get(trace, "session_id"), event)


def is_observation(record: Json) -> bool:
    return bool("type" in record and _get(record, "trace_id") and _get(record, "start_time"))


def read_observation(row: Json) -> Span:
    keys = ("trace_id", "id", "parent_observation_id", "start_time", "user_id", "session_id")
    span = Span(*(_get(row, key) for key in keys))
    metadata = unpacked(row.get("metadata"))
    attributes = unpacked(metadata.get("attributes") or {}) if isinstance(metadata, dict) else {}
    if row["type"] == "GENERATION" and row.get("input"):
        span.event = _llm_call(attributes, row["input"], row.get("output"))
    elif row["type"] == "TOOL":
        failed = row.get("level") == "ERROR"
        output = unpacked(row.get("output"))
        if failed and not output:
            output = _get(row, "status_message")
        span.event = _tool_run(attributes, row.get("name"), output, failed=failed)
    elif row["type"] == "AGENT":
        span.event = _agent_run(attributes)
    return span


def _get(row: Json, key: str) -> Any:
    """Exports to blob storage spell keys in snake case, and the UI and the API in camel case."""
    first, *rest = key.split("_")
    return row.get(key) or row.get(first + "".join(map(str.title, rest))) or None


def otlp_spans(batch: Json) -> Iterator[Json]:
    for scope in batch.get("scopeSpans") or batch.get("instrumentationLibrarySpans") or ():
        yield from scope.get("spans") or ()


def read_otlp(span: Json) -> Span:
    attributes = _pairs(span.get("attributes"))
    failed = (span.get("status") or {}).get("code") in (2, "STATUS_CODE_ERROR")
    ids = span["traceId"], span["spanId"], span.get("parentSpanId")
    return _span(*ids, _time(span, "startTimeUnixNano"), attributes, failed)


def read_jaeger(span: Json) -> Span:
    attributes = {tag["key"]: tag.get("value") for tag in span.get("tags") or ()}
    parent = next((each["spanID"] for each in span.get("references") or ()), None)
    ids = span["traceID"], span["spanID"], parent
    return _span(*ids, _time(span, "startTime") * 1000, attributes, attributes.get("error") is True)


def _span(
    trace: str, name: str, parent: str | None, nanoseconds: int, attributes: Json, failed: bool
) -> Span:
    own = sorted(key for key in attributes if key.endswith(".user_id"))
    user, session = _first(attributes, *_USERS, *own), _first(attributes, *_SESSIONS)
    event = _event_of(attributes, failed=failed)
    return Span(trace, name, parent, f"{nanoseconds:020}", user or None, session or None, event)


def _time(span: Json, key: str) -> int:
    try:
        return int(span[key])
    except (TypeError, ValueError):
        raise BadInput(f"`{key}` is not a number") from None


def _pairs(pairs: list[Json] | None) -> Json:
    return {pair["key"]: _value(pair.get("value") or {}) for pair in pairs or ()}


def _value(tagged: Json) -> Any:
    if "arrayValue" in tagged:
        return list(map(_value, tagged["arrayValue"].get("values", ())))
    if "kvlistValue" in tagged:
        return _pairs(tagged["kvlistValue"].get("values"))
    if "intValue" in tagged:
        return int(tagged["intValue"])
    return next(iter(tagged.values()), None)


def _event_of(attributes: Json, *, failed: bool) -> LlmCall | ToolRun | AgentRun | None:
    kind = _first(attributes, "gen_ai.operation.name", "openinference.span.kind")
    if kind in ("invoke_agent", "AGENT"):
        return _agent_run(attributes)
    if kind in ("execute_tool", "TOOL") or "gen_ai.tool.name" in attributes:
        return _tool_run(attributes, None, None, failed=failed)
    asked = attributes.get("gen_ai.input.messages") or (
        _flat_messages(attributes, "gen_ai.prompt")
        or _flat_messages(attributes, "llm.input_messages")
    )
    answer = attributes.get("gen_ai.output.messages") or (
        _flat_messages(attributes, "gen_ai.completion")[:1]  # The rest are other choices.
        or _flat_messages(attributes, "llm.output_messages")
    )
    return _llm_call(attributes, asked, answer) if asked else None


def _agent_run(attributes: Json) -> AgentRun:
    return AgentRun(read_system(unpacked(attributes.get("gen_ai.system_instructions"))))


def _tool_run(attributes: Json, name: str | None, output: Any, *, failed: bool) -> ToolRun | None:
    result = _first(attributes, *_RESULTS, "output.value") if output is None else as_text(output)
    if result is None:
        return None
    name = _first(attributes, "gen_ai.tool.name", "tool.name") or name
    return ToolRun(name, _first(attributes, "gen_ai.tool.call.id"), result, failed)


def _llm_call(attributes: Json, request: Any, reply: Any) -> LlmCall:
    """Each side may be text, a message, a list of them, or the body that a provider's API has."""
    request, reply = unpacked(request), unpacked(reply)
    bodies = [body for body in (request, reply) if isinstance(body, dict)]
    tools = next((body["tools"] for body in bodies if body.get("tools")), None)
    system = next(
        (b[key] for b in bodies for key in ("system", "instructions") if b.get(key)), None
    )
    if isinstance(request, list):
        # Langfuse's LangChain callback passes the definitions off as tool messages.
        tools = tools or [item["content"] for item in request if _is_definition(item)]
        request = [item for item in request if not _is_definition(item)]
    asked = _messages(request, "user")
    if not any(message.role == "system" for message in asked):
        asked = (read_system(system) or _agent_run(attributes).instructions) + asked
    return LlmCall(asked, _messages(reply, "assistant"), read_tools(tools or _tools(attributes)))


def _messages(value: Any, role: str) -> list[Message]:
    if is_message(value):
        return read_messages([value])
    if isinstance(value, dict):
        if value.get("choices"):
            return _messages(value["choices"][0]["message"], role)
        for key in ("messages", "output", "input"):
            if key in value:
                return _messages(value[key], role)
    if isinstance(value, list) and any(map(is_message, value)):
        return read_messages(value)
    if isinstance(value, str) and value.startswith(('[{"', '{"')) and role == "user":
        raise BadInput("the messages are not valid JSON; the exporter may have cut them short")
    return read_messages([{"role": role, "content": value}]) if value else []


def _is_definition(item: Any) -> bool:
    if not is_message(item) or item.get("role") != "tool" or "tool_call_id" in item:
        return False
    content = item.get("content")
    return isinstance(content, dict) and ("function" in content or "input_schema" in content)


def _tools(attributes: Json) -> Any:
    pydantic_ai = unpacked(attributes.get("model_request_parameters")) or {}
    return (
        unpacked(attributes.get("gen_ai.tool.definitions"))
        or _listed(attributes, "llm.request.functions")
        or [unpacked(tool["tool.json_schema"]) for tool in _listed(attributes, "llm.tools")]
        or [*pydantic_ai.get("function_tools", ()), *pydantic_ai.get("output_tools", ())]
    )


def _flat_messages(attributes: Json, prefix: str) -> list[Json]:
    messages = []
    for flat in _listed(attributes, prefix):
        message = _under(flat, "message.")
        parts = [_under(part, "message_content.") for part in _listed(message, "contents")]
        calls = [
            _under(_under(call, "tool_call."), "function.")
            for call in _listed(message, "tool_calls")
        ]
        content = message.get("content") or [{"type": "text"} | part for part in parts]
        if content and isinstance(blocks := unpacked(content), list) and _holds_result(blocks):
            content = blocks
        messages.append({"role": "assistant"} | message | {"content": content, "tool_calls": calls})
    return messages


def _holds_result(blocks: list[Any]) -> bool:
    """OpenLLMetry keeps Anthropic's blocks as JSON text."""
    return any(isinstance(block, dict) and "tool_use_id" in block for block in blocks)


def _listed(flat: Json, prefix: str) -> list[Json]:
    """The list that was flattened into keys such as `prefix.0.role`."""
    items: dict[int, Json] = defaultdict(dict)
    for key, value in flat.items():
        if key.startswith(f"{prefix}."):
            index, _, rest = key[len(prefix) + 1 :].partition(".")
            if index.isdecimal():
                items[int(index)][rest] = value
    return [items[index] for index in sorted(items)]


def _under(flat: Json, prefix: str) -> Json:
    return {key.removeprefix(prefix): value for key, value in flat.items()}


def _first(attributes: Json, *keys: str) -> str | None:
    values = (attributes.get(key) for key in keys)
    return next((as_text(value) for value in values if value is not None), None)
