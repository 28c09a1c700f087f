"""In front of a streamable-HTTP MCP server: relays everything, and reviews `tools/call`."""

import hashlib

import aiohttp
import msgspec
from aiohttp import web
from cachetools import LRUCache
from multidict import CIMultiDict

from reviewer_proxy.config.model import McpServer
from reviewer_proxy.domain.catalogue import Catalogue
from reviewer_proxy.domain.errors import Unavailable
from reviewer_proxy.doors.mcp_answer import McpAnswer
from reviewer_proxy.doors.relay import Relay
from reviewer_proxy.doors.requests import read_user
from reviewer_proxy.flows.execute import Executor
from reviewer_proxy.flows.mcp_calls import Inspector, McpCall, McpClient, run_call
from reviewer_proxy.flows.session import Session
from reviewer_proxy.flows.watch import Watch
from reviewer_proxy.upstream.backends import (
    SESSION_HEADER,
    USER_HEADER,
    Backend,
    BackendError,
    uncompressed,
)
from reviewer_proxy.wire import mcp
from reviewer_proxy.wire.http_call import HttpRequest

_CLIENT_REFUSED = (400, 401, 403, 404, 406, 415)
_MOST_CLIENTS = 1024
_SESSIONS = (mcp.SESSION_HEADER, SESSION_HEADER)
_IDENTITY = (*_SESSIONS, USER_HEADER, "Authorization", "X-Api-Key", "Cookie")


class Remote:
    def __init__(
        self, backend: Backend, settings: McpServer, executor: Executor, keep_bytes: int
    ) -> None:
        self._backend = backend
        self._settings = settings
        self._executor = executor
        self._keep_bytes = keep_bytes
        self._clients: LRUCache[bytes, McpClient] = LRUCache(_MOST_CLIENTS)

    def succeed(self, other: "Remote") -> None:
        """After a reload, so that a call under way can still be cancelled."""
        self._clients = other._clients
        for client in self._clients.values():
            client.trust_annotations = self._settings.trust_annotations
            client.forget_tools()

    async def post(
        self, request: web.Request, message: mcp.Message, session: Session | None
    ) -> web.StreamResponse:
        client = self._client(request)
        relay = self._relay(request, client, message)
        if message.call is None:
            # Clients with no session share this object, so a request's id would not say whose.
            if message.is_request or any(name in request.headers for name in _SESSIONS):
                client.note(message)
            return await relay.respond()

        def vet(catalogue: Catalogue) -> None:
            tool = catalogue.find(message.call) if message.call else None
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
        if answer := await run_call(self._executor, made):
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

    def _relay(self, request: web.Request, client: McpClient, message: mcp.Message | None) -> Relay:
        awaited = message.id if message and message.call else None

        def watcher(response: aiohttp.ClientResponse, watch: Watch | None) -> McpAnswer:
            inspector = Inspector(watch, self._keep_bytes) if watch else Inspector()
            return McpAnswer(response, awaited, inspector, client.forget_tools)

        return Relay(request, _outgoing(request, message), self._backend, watcher)

    async def _ask(self, request: web.Request, own: mcp.Message) -> mcp.Json:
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
                answer = McpAnswer(response, own.id, Inspector(), lambda: None)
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


def _outgoing(request: web.Request, message: mcp.Message | None) -> HttpRequest:
    headers = uncompressed(request.headers)
    return HttpRequest(request.method, "", "", headers, message.data if message else b"")
