"""In front of a streamable-HTTP MCP server: relays everything, and reviews `tools/call`."""

import contextlib
import hashlib
from collections.abc import Callable

import aiohttp
import msgspec
from aiohttp import web
from cachetools import LRUCache
from multidict import CIMultiDict

from reviewer_proxy.clients.backends import (
    SESSION_HEADER,
    USER_HEADER,
    Backend,
    BackendError,
    uncompressed,
)
from reviewer_proxy.config.settings import McpServerConfig
from reviewer_proxy.core.errors import Unavailable
from reviewer_proxy.core.outcome import NOT_SENT, UNKNOWN, Outcome
from reviewer_proxy.core.toolset import ToolSet
from reviewer_proxy.engine.engine import Engine
from reviewer_proxy.engine.mcp import McpCall, McpClient, McpResultReader, run_call
from reviewer_proxy.engine.sessions import Session
from reviewer_proxy.protocols import mcp, sse
from reviewer_proxy.protocols.http.calls import HttpRequest
from reviewer_proxy.receipts.check import ResultCheck
from reviewer_proxy.server.routes.relay import Relay
from reviewer_proxy.web.requests import read_user

_LARGEST_ANSWER = 32 * 2**20
_CLIENT_REFUSED = (400, 401, 403, 404, 406, 415)
_MOST_CLIENTS = 1024
_SESSIONS = (mcp.SESSION_HEADER, SESSION_HEADER)
_IDENTITY = (*_SESSIONS, USER_HEADER, "Authorization", "X-Api-Key", "Cookie")


class McpWatcher:
    def __init__(
        self,
        response: aiohttp.ClientResponse,
        request_id: mcp.RequestId | None,
        reader: McpResultReader,
        on_list_changed: Callable[[], None],
    ) -> None:
        self._status = response.status
        streams = "event-stream" in response.headers.get("Content-Type", "")
        self._events = sse.Splitter() if streams else None
        self._request_id = request_id
        self._reader = reader
        self._on_list_changed = on_list_changed
        self._body = bytearray()
        self._found: mcp.Json = {}
        self._outcome: Outcome | None = None
        self.hold_bytes = 0 if streams else reader.hold_bytes
        #: Of a stream: the start of an event, kept back until it is whole or proves too large.
        self._held = bytearray() if streams and reader.hold_bytes else None

    @property
    def is_complete(self) -> bool:
        return bool(self._found)

    def add(self, piece: bytes) -> bytes:
        if self._events:
            return self._add_events(self._events, piece)
        if self._request_id is not None and len(self._body) < _LARGEST_ANSWER:
            self._body += piece
        return piece

    def rest(self) -> bytes:
        held, self._held = bytes(self._held or b""), None
        return held

    def amend(self, headers: CIMultiDict[str], whole: bytes | None) -> bytes | None:
        if self._events:
            headers.popall("Content-Length", None)
        elif whole and self.response():
            self._outcome, whole = self._reader.answer(whole, self._found)
        return whole

    def discard(self) -> None:
        self._body.clear()

    def response(self) -> mcp.Json:
        if self._body and not self._found:
            self._found = mcp.server_message(bytes(self._body))
        return self._found

    def outcome(self) -> Outcome:
        found, is_turned_away = self.response(), 400 <= self._status < 500
        if not found:
            return NOT_SENT if is_turned_away else UNKNOWN
        outcome = self._outcome or self._reader.outcome(found)
        return outcome.given("none") if is_turned_away and "error" in found else outcome

    def _add_events(self, splitter: sse.Splitter, piece: bytes) -> bytes:
        events: list[bytes] = []
        with contextlib.suppress(ValueError):
            events += splitter.feed(piece)
        taken = list(map(self._take, events))
        if self._held is None:
            return piece
        self._held += piece
        del self._held[: sum(map(len, events))]
        is_done = self._found or len(self._held) > self._reader.hold_bytes
        return b"".join(taken) + (self.rest() if is_done else b"")

    def _take(self, event: bytes) -> bytes:
        if mcp.LIST_CHANGED in event:
            self._on_list_changed()
        if self._request_id is None:
            return event
        try:
            data = sse.data_of(event)
        except ValueError:
            return event
        body = mcp.server_message(data)
        if body.get("id") != self._request_id or "method" in body:
            return event
        self._found = body
        if self._held is None:
            return event
        self._outcome, amended = self._reader.answer(data, body)
        return event if amended is data else sse.with_data(event, amended)


class Remote:
    def __init__(
        self, backend: Backend, settings: McpServerConfig, engine: Engine, keep_bytes: int
    ) -> None:
        self._backend = backend
        self._settings = settings
        self._engine = engine
        self._keep_bytes = keep_bytes
        self._clients: LRUCache[bytes, McpClient] = LRUCache(_MOST_CLIENTS)

    def succeed(self, other: "Remote") -> None:
        """After a reload, so that a call under way can still be cancelled."""
        self._clients = other._clients
        for client in self._clients.values():
            client.trust_annotations = self._settings.trust_annotations
            client.forget_tools()

    async def post(
        self, request: web.Request, message: mcp.McpMessage, session: Session | None
    ) -> web.StreamResponse:
        client = self._client(request)
        relay = self._relay(request, client, message)
        if message.call is None:
            # Clients with no session share this object, so a request's id would not say whose.
            if message.is_request or any(name in request.headers for name in _SESSIONS):
                client.note(message)
            return await relay.respond()

        def vet(toolset: ToolSet) -> None:
            tool = toolset.find(message.call) if message.call else None
            mcp.refuse_other_headers(message, request.headers, tool)

        made = McpCall(
            server=self._backend.name,
            message=message,
            client=client,
            session=session,
            user=read_user(request),
            needs_approval=self._settings.require_approval,
            ask=lambda own: self._ask(request, own),
            send=relay.send,
            vet=vet,
        )
        if answer := await run_call(self._engine, made):
            return web.Response(body=answer, content_type="application/json")
        return await relay.finish()

    async def listen(self, request: web.Request) -> web.StreamResponse:
        return await self._relay(request, self._client(request), None).respond()

    delete = listen

    def _client(self, request: web.Request) -> McpClient:
        key = hashlib.sha256(ascii([request.headers.get(h) for h in _IDENTITY]).encode()).digest()
        if key not in self._clients:
            self._clients[key] = McpClient(self._settings.trust_annotations)
        return self._clients[key]

    def _relay(
        self, request: web.Request, client: McpClient, message: mcp.McpMessage | None
    ) -> Relay:
        awaited = message.id if message and message.call else None

        def watcher(response: aiohttp.ClientResponse, check: ResultCheck | None) -> McpWatcher:
            reader = McpResultReader(check, self._keep_bytes)
            return McpWatcher(response, awaited, reader, client.forget_tools)

        return Relay(request, _outgoing(request, message), self._backend, watcher)

    async def _ask(self, request: web.Request, own: mcp.McpMessage) -> mcp.Json:
        outgoing = _outgoing(request, own)
        headers = CIMultiDict(
            (name, value)
            for name, value in outgoing.headers.items()
            if not name.lower().startswith(("mcp-name", "mcp-param-", "mcp-method"))
        )
        if "Mcp-Method" in request.headers:
            headers["Mcp-Method"] = own.method
        try:
            outgoing = msgspec.structs.replace(outgoing, headers=headers)
            async with await self._backend.send(outgoing, "") as response:
                answer = McpWatcher(response, own.id, McpResultReader(), lambda: None)
                async for piece in response.content.iter_any():
                    answer.add(piece)
                    if answer.is_complete:
                        break
                if response.status in _CLIENT_REFUSED:
                    return {"error": {"code": mcp.INVALID_REQUEST}}
                if found := answer.response():
                    return found
        except (BackendError, aiohttp.ClientError):
            raise Unavailable(f"the MCP server `{self._backend.name}` cannot be reached") from None
        raise Unavailable(f"the MCP server `{self._backend.name}` did not list its tools")


def _outgoing(request: web.Request, message: mcp.McpMessage | None) -> HttpRequest:
    headers = uncompressed(request.headers)
    return HttpRequest(request.method, "", "", headers, message.data if message else b"")
