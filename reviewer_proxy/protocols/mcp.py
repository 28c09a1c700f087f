"""MCP messages, in both protocol eras: what to review, and what came of it."""

import base64
import binascii
import codecs
import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
from multidict import MultiMapping

from reviewer_proxy.core import strict_json
from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.core.outcome import NOT_SENT, UNKNOWN, Outcome
from reviewer_proxy.core.schema import Schema
from reviewer_proxy.core.toolset import ANY_SUCCESS, Tool, ToolSet
from reviewer_proxy.protocols.decoding import decode
from reviewer_proxy.protocols.keys import ARGUMENTS, fold
from reviewer_proxy.protocols.review_api import toolset_of

Json = dict[str, Any]
RequestId = str | int | float

SESSION_HEADER = "Mcp-Session-Id"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"
LIST_CHANGED = b"list_changed"
INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS = -32600, -32601, -32602
INTERNAL_ERROR, PARSE_ERROR, HEADER_MISMATCH = -32603, -32700, -32020

_BAD_ENVELOPE = (HEADER_MISMATCH, -32021, -32022)
_CLIENTS_FAULT = (INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS, *_BAD_ENVELOPE)
_NEEDS_ELICITATION = -32042
_NEVER_STARTED = (*_CLIENTS_FAULT, PARSE_ERROR, _NEEDS_ELICITATION)
# What SDKs and gateways answer when a server hangs up or does not reply in time.
_NO_ANSWER = (-32000, -32001)
# Some SDKs blame the parameters for a result that breaks its schema, after the tool has run.
_BAD_OUTPUT = re.compile("output (validation|schema)|structured content", re.IGNORECASE)
_SHORTEST_TOKEN = 32
_META = "io.modelcontextprotocol/"
_ENVELOPE = ("protocolVersion", "clientCapabilities", "clientInfo")
_DECISIVE = {"id", "method", "params", "name", "arguments"}


class Refusal(Exception):
    """A message that must not reach the server, and the JSON-RPC error for it."""

    def __init__(self, code: int, message: str, request_id: RequestId | None = None) -> None:
        super().__init__(message)
        self.body = error(request_id, code, message)


class McpMessage(msgspec.Struct, frozen=True):
    """From a client. A response to one of the server's requests has no method."""

    data: bytes
    id: RequestId | None
    method: str
    params: Json
    call: Call | None = None

    @property
    def is_request(self) -> bool:
        return bool(self.method) and self.id is not None

    @property
    def meta(self) -> Json:
        meta = self.params.get("_meta")
        return meta if isinstance(meta, dict) else {}

    @property
    def is_stateless(self) -> bool:
        return f"{_META}protocolVersion" in self.meta

    @property
    def cancels(self) -> RequestId | None:
        named = self.params.get("requestId") if self.method == "notifications/cancelled" else None
        return named if isinstance(named, RequestId) else None

    @property
    def line(self) -> bytes:
        """For stdio, where a line break inside a message would start another."""
        return self.data.replace(b"\n", b" ").replace(b"\r", b" ").strip()


def read_message(data: bytes) -> McpMessage:
    data, fault = data.removeprefix(codecs.BOM_UTF8), ""
    try:
        try:
            body = strict_json.loads(data)
        except BadInput as strict:
            body, fault = decode(data, object, "the message"), str(strict)
    except BadInput as unreadable:
        raise Refusal(PARSE_ERROR, fault or str(unreadable)) from None
    if not isinstance(body, dict):
        raise Refusal(INVALID_REQUEST, "a message must be one JSON object; batches are refused")

    request_id, method, params = body.get("id"), body.get("method", ""), body.get("params")
    params = params if isinstance(params, dict) else {}
    if not isinstance(request_id, RequestId | None) or not isinstance(method, str):
        raise Refusal(INVALID_REQUEST, "the message's id or method has the wrong type")
    # Some servers match keys in any case, and would act on `Method` or `Name`.
    if any(key not in _DECISIVE and key.casefold() in _DECISIVE for key in (*body, *params)):
        raise Refusal(INVALID_REQUEST, "a key of the message is in the wrong case", request_id)
    if method.strip().casefold() != "tools/call":
        if fault and "method" in body:  # With none, no parser can take it for a call.
            raise Refusal(PARSE_ERROR, fault, request_id)
        return McpMessage(data, request_id, method, params)
    if request_id is None or not isinstance(params.get("name"), str):
        raise Refusal(INVALID_PARAMS, "tools/call needs an id and a tool's name", request_id)
    return McpMessage(data, request_id, method, params, _call(params, fault))


def refuse_other_headers(
    message: McpMessage, headers: MultiMapping[str], tool: Tool | None
) -> None:
    """The body is what is reviewed, so no header that mirrors it may say otherwise."""
    mirrored: dict[str, Any] = {"Mcp-Method": message.method} if message.method else {}
    if message.call:
        mirrored["Mcp-Name"] = message.call.name
        mirrored |= _mirrored(tool.parameters, message.call.arguments) if tool else {}
    for name, value in mirrored.items():
        if not all(_says(text, value) for text in headers.getall(name, ())):
            raise Refusal(HEADER_MISMATCH, f"the {name} header does not match the body", message.id)


def error(request_id: RequestId | None, code: int, message: str) -> bytes:
    return encode({"id": request_id, "error": {"code": code, "message": message}})


def rejection(message: McpMessage, feedback: str, details: Json) -> bytes:
    """A tool result and not a protocol error, so that the model reads it."""
    result = {"content": [{"type": "text", "text": feedback}], "isError": True}
    result |= {"resultType": "complete"} if message.is_stateless else {}
    return encode(
        {"id": message.id, "result": result | {"_meta": {"reviewer-proxy/review": details}}}
    )


def with_block(response: bytes, text: str) -> bytes:
    """A tool's result with one more content block, and all else as it came."""
    try:
        fields = decode(response, dict[str, msgspec.Raw])
        result = decode(bytes(fields["result"]), dict[str, msgspec.Raw])
        blocks = decode(bytes(result.get("content", b"[]")), list[msgspec.Raw])
    except BadInput:
        return response
    content = [*blocks, {"type": "text", "text": text}]
    return msgspec.json.encode(fields | {"result": result | {"content": content}})


def list_request(beside: McpMessage, request_id: str, cursor: str | None) -> bytes:
    """A `tools/list` in the name of the client that sent the other message."""
    meta = {key: beside.meta[key] for n in _ENVELOPE if (key := _META + n) in beside.meta}
    params = ({"_meta": meta} if meta else {}) | ({} if cursor is None else {"cursor": cursor})
    return encode({"id": request_id, "method": "tools/list", "params": params})


def encode(fields: Json) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0"} | fields)


def server_message(data: bytes) -> Json:
    """Empty where it cannot be read. As lenient as clients are: servers do write NaN."""
    try:
        return decode(data, Json)
    except BadInput:
        with contextlib.suppress(BadInput, ValueError, RecursionError):
            return decode(json.dumps(json.loads(data, parse_constant=str)).encode(), Json)
        return {}


def blames_client(response: Json) -> bool:
    return _member(response.get("error"), "code") in _CLIENTS_FAULT


def continuation(message: Json) -> str | None:
    """In a result or in params: what ties a later request to this one, if it is unguessable."""
    task = message["task"] if isinstance(message.get("task"), dict) else message
    token = message.get("requestState") or task.get("taskId")
    return token if isinstance(token, str) and len(token) >= _SHORTEST_TOKEN else None


def toolset(tools: Iterable[Any], *, trust_annotations: bool) -> ToolSet:
    listed = [tool for tool in tools if isinstance(_member(tool, "name"), str)]
    known = toolset_of(
        (t["name"], str(t.get("description") or ""), t.get("inputSchema")) for t in listed
    )
    reads = {t["name"] for t in listed if _member(t.get("annotations"), "readOnlyHint") is True}
    results = {t["name"]: {ANY_SUCCESS: Schema(s)} for t in listed if (s := t.get("outputSchema"))}
    marked = {
        name: msgspec.structs.replace(
            tool, reads=trust_annotations and name in reads, results=results.get(name, {})
        )
        for name, tool in known.tools.items()
    }
    return msgspec.structs.replace(known, tools=marked, configured=True)


def outcome_of(response: Json, keep_bytes: int) -> Outcome:
    result, failure = response.get("result"), response.get("error")
    if isinstance(failure, dict):
        return _outcome_of_error(failure.get("code"), str(failure.get("message")))
    if not isinstance(result, dict) or "task" in result or result.get("resultType") == "task":
        return UNKNOWN
    if result.get("resultType") == "input_required":
        return NOT_SENT  # The client will make the same call again, and that is no repeat.

    content = result.get("content")
    blocks = [b for b in content if isinstance(b, dict)] if isinstance(content, list) else []
    texts = [block["text"] for block in blocks if isinstance(block.get("text"), str)]
    text = "\n".join(texts)
    if result.get("isError"):
        return Outcome.of_error(text[:keep_bytes])
    if keep_bytes and result.get("structuredContent") is not None:
        text = msgspec.json.encode(result["structuredContent"]).decode()
    elif len(texts) < len(blocks):
        return Outcome("ok", 200)  # Like an HTTP body that is not text.
    return Outcome("ok", 200, text if len(text) <= keep_bytes else None)


def _outcome_of_error(code: Any, text: str) -> Outcome:
    if code not in _NEVER_STARTED or _BAD_OUTPUT.search(text):
        return Outcome("unknown", None, text, is_error=code not in _NO_ANSWER)
    if code == INVALID_PARAMS:
        return Outcome.of_error(text, "failed")
    return Outcome("failed", None, text)


def _member(value: Any, name: str) -> Any:
    """A server may send anything where an object belongs."""
    return value.get(name) if isinstance(value, dict) else None


def _call(params: Json, fault: str) -> Call:
    name, arguments = params["name"], params.get("arguments")
    try:
        if fault or not isinstance(arguments, dict | None):
            raise BadInput(fault or "the arguments are not a JSON object")
        if any(params[key] for key in params.keys() - {"arguments"} if fold(key) in ARGUMENTS):
            raise BadInput("its arguments are not all in `arguments`")
        return Call.of(name, arguments or {})
    except BadInput as unreadable:
        return Call.unreadable(name, str(unreadable))


def _mirrored(schema: Schema, value: Any, depth: int = 8) -> Iterator[tuple[str, Any]]:
    for name, field in schema.properties.items() if depth else ():
        inner = value.get(name) if isinstance(value, Mapping) else None
        if header := field.get("x-mcp-header"):
            yield f"Mcp-Param-{header}", inner
        if isinstance(inner, Mapping):
            yield from _mirrored(field, inner, depth - 1)


def _says(text: str, value: Any) -> bool:
    text = text.strip()
    try:
        if text.startswith("=?base64?") and text.endswith("?="):
            text = base64.b64decode(text[9:-2], validate=True).decode()
        return bool(
            text == value if isinstance(value, str) else strict_json.loads(text.encode()) == value
        )
    except (BadInput, binascii.Error, ValueError):
        return False
