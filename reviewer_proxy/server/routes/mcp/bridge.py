"""Serves a stdio server over streamable HTTP, with a process of its own for each client."""

import asyncio
import secrets
import time
from collections.abc import Callable

from aiohttp import web

from reviewer_proxy.clients.backends import SESSION_HEADER
from reviewer_proxy.config.settings import McpServerConfig
from reviewer_proxy.core.background import Background
from reviewer_proxy.engine.sessions import Session
from reviewer_proxy.protocols import mcp
from reviewer_proxy.server.routes.mcp.stdio import StdioLink
from reviewer_proxy.web.requests import read_user

OpenLink = Callable[[Callable[[bytes, mcp.Json], None]], StdioLink]
_Stream = asyncio.Queue[bytes | None]

_EVENTS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}
# Keys of stateless clients: by their own header, or by a requestState or a task. No
# Mcp-Session-Id can start so.
_NAMED, _CONTINUED = "\n", "\r"
_SUBSCRIBED = ("subscriptions/", "changed", "updated")
_MOST_UNDELIVERED = 1000


class _Client:
    """A process, and the open responses by which its messages can reach its client."""

    def __init__(self, open_link: OpenLink) -> None:
        self.link = open_link(self._route)
        self.requests: dict[_Stream, mcp.McpMessage] = {}
        self.standalone: _Stream = asyncio.Queue()
        self.listeners = 0
        self.used_at = time.monotonic()

    def is_idle(self, seconds: float) -> bool:
        return not (self.requests or self.listeners) and time.monotonic() > self.used_at + seconds

    def _route(self, line: bytes, body: mcp.Json) -> None:
        """Only progress and subscriptions say which request they belong to."""
        params = body.get("params")
        token = params.get("progressToken") if isinstance(params, dict) else None
        about_a_list = any(word in str(body.get("method")) for word in _SUBSCRIBED)
        meta = params.get("_meta") if isinstance(params, dict) else None
        subscription = meta.get(mcp.SUBSCRIPTION_KEY) if isinstance(meta, dict) else None

        def suits(request: mcp.McpMessage) -> bool:
            if subscription is not None:
                return bool(request.id == subscription)
            if token is not None:
                return bool(request.meta.get("progressToken") == token)
            return about_a_list == (request.method == "subscriptions/listen")

        streams = (stream for stream, request in reversed(self.requests.items()) if suits(request))
        if "method" in body:
            stream = next(streams, self.standalone)
            if stream.qsize() < _MOST_UNDELIVERED:
                stream.put_nowait(line)


class Bridge:
    def __init__(
        self, settings: McpServerConfig, open_link: OpenLink, background: Background
    ) -> None:
        self.settings = settings
        self._open_link = open_link
        self._background = background
        self._clients: dict[str, _Client] = {}
        self._sweeper = asyncio.create_task(self._end_idle_clients())

    async def post(
        self, request: web.Request, message: mcp.McpMessage, session: Session | None
    ) -> web.StreamResponse:
        known = self._key(request, message)
        if known is None and message.method == "server/discover":
            # Stateless requests do not say whose they are. This makes clients take sessions.
            raise mcp.Refusal(mcp.METHOD_NOT_FOUND, "use initialize", message.id)
        key = known or self._admit(secrets.token_urlsafe(24))
        client, result = self._find(key), None
        opens_session = message.method == "initialize"
        try:
            if not message.is_request:
                await client.link.tell(message)
                return web.Response(status=202)
            headers = {mcp.SESSION_HEADER: key} if opens_session else {}
            response, answer = await self._answer(request, client, message, session, headers)
            if known is None or key.startswith(_CONTINUED):
                result = mcp.server_message(answer).get("result")
            return response
        finally:
            client.used_at = time.monotonic()
            token = mcp.continuation(result) if isinstance(result, dict) else None
            is_last_round = key.startswith(_CONTINUED) and "requestState" in message.params
            if token and key in self._clients:
                self._clients[_CONTINUED + token] = self._clients.pop(key)
            elif is_last_round or not (known or (opens_session and result)):
                self._end(key)

    async def listen(self, request: web.Request) -> web.StreamResponse:
        client = self._find(request.headers.get(mcp.SESSION_HEADER))
        client.listeners += 1
        try:
            response = web.StreamResponse(headers=_EVENTS)
            await response.prepare(request)
            while line := await client.standalone.get():
                await response.write(_event(line))
            return response
        finally:
            client.listeners -= 1
            client.used_at = time.monotonic()

    async def delete(self, request: web.Request) -> web.StreamResponse:
        key = request.headers.get(mcp.SESSION_HEADER, "")
        self._find(key)
        self._end(key)
        return web.Response()

    async def aclose(self) -> None:
        self._sweeper.cancel()
        await asyncio.gather(*(client.link.aclose() for client in self._clients.values()))

    async def _answer(
        self,
        request: web.Request,
        client: _Client,
        message: mcp.McpMessage,
        session: Session | None,
        headers: dict[str, str],
    ) -> tuple[web.StreamResponse, bytes]:
        stream: _Stream = asyncio.Queue()
        client.requests[stream] = message
        answer = asyncio.create_task(client.link.answer(message, session))
        answer.add_done_callback(lambda _: stream.put_nowait(None))
        try:
            line = await stream.get()
            if line is None:
                headers = headers | {"Content-Type": "application/json"}
                return web.Response(body=answer.result(), headers=headers), answer.result()
            response = web.StreamResponse(headers=_EVENTS | headers)
            await response.prepare(request)
            while line:
                await response.write(_event(line))
                line = await stream.get()
            await response.write(_event(answer.result()))
            return response, answer.result()
        finally:
            del client.requests[stream]
            if answer.cancel() and message.is_stateless:  # There, hanging up means cancelling.
                notice = {"method": "notifications/cancelled", "params": {"requestId": message.id}}
                self._background.start(client.link.tell(mcp.read_message(mcp.encode(notice))))

    def _key(self, request: web.Request, message: mcp.McpMessage) -> str | None:
        """The client that the request is known to be from, if any."""
        if message.method == "initialize":
            return None
        if not message.is_stateless and mcp.SESSION_HEADER in request.headers:
            return request.headers[mcp.SESSION_HEADER]
        if named := request.headers.get(SESSION_HEADER):
            key = f"{_NAMED}{read_user(request)}{_NAMED}{named}"
            return key if key in self._clients else self._admit(key)
        if not message.is_stateless:
            raise mcp.Refusal(
                mcp.INVALID_REQUEST, f"send initialize, then {mcp.SESSION_HEADER}", message.id
            )
        continued = _CONTINUED + (mcp.continuation(message.params) or "")
        return continued if continued in self._clients else None

    def _admit(self, key: str) -> str:
        if len(self._clients) >= self.settings.max_processes:
            raise web.HTTPServiceUnavailable(text="This MCP server is at its max_processes.")
        self._clients[key] = _Client(self._open_link)
        return key

    def _find(self, key: str | None) -> _Client:
        if key is None:
            raise web.HTTPMethodNotAllowed("GET", ["POST"])
        if key not in self._clients:
            raise web.HTTPNotFound(text="This MCP session has ended; initialize a new one.")
        return self._clients[key]

    def _end(self, key: str) -> None:
        if client := self._clients.pop(key, None):
            client.standalone.put_nowait(None)
            self._background.start(client.link.aclose())

    async def _end_idle_clients(self) -> None:
        seconds = self.settings.idle_seconds
        while True:
            await asyncio.sleep(seconds / 4)
            for key in [key for key, client in self._clients.items() if client.is_idle(seconds)]:
                self._end(key)


def _event(line: bytes) -> bytes:
    return b"event: message\ndata: %s\n\n" % line.replace(b"\r", b" ")
