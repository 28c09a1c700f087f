"""`/mcp/NAME`: an MCP endpoint in front of a streamable-HTTP or a stdio server."""

import asyncio
import contextlib
import hashlib
from collections.abc import Iterator, Mapping

from aiohttp import web

from reviewer_proxy.engine.sessions import Session, Sessions
from reviewer_proxy.protocols import mcp
from reviewer_proxy.server.routes.mcp.bridge import Bridge
from reviewer_proxy.server.routes.mcp.remote import Remote
from reviewer_proxy.web.requests import find_backend, read_plain_bytes, read_session, read_user

_GRACE_SECONDS = 10


class McpProxy:
    def __init__(self, sessions: Sessions) -> None:
        self.servers: Mapping[str, Remote | Bridge] = {}
        self._sessions = sessions
        self._under_way: dict[asyncio.Task[object], float] = {}

    def routes(self) -> list[web.RouteDef]:
        return [
            web.route(m, "/mcp/{name}{slash:/?}", self.handle) for m in ("POST", "GET", "DELETE")
        ]

    def wind_down(self) -> None:
        """Streams never end by themselves, nor does a call that waits for its client's reply."""
        for task, grace in self._under_way.items():
            asyncio.get_running_loop().call_later(grace, task.cancel)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        name = request.match_info["name"]
        server = find_backend(request, self.servers, name)
        if request.method == "DELETE":
            return await server.delete(request)
        if request.method == "GET":
            with self._ended_after(0):
                return await server.listen(request)
        try:
            if (request.charset or "utf-8").lower() not in ("utf-8", "utf8"):
                raise mcp.Refusal(mcp.PARSE_ERROR, "a message must be UTF-8")
            message = mcp.read_message(await read_plain_bytes(request))
            mcp.refuse_other_headers(message, request.headers, None)
            session = await self._session(request, name) if message.call else None
            with self._ended_after(_GRACE_SECONDS if message.call else 0):
                return await server.post(request, message, session)
        except mcp.Refusal as refusal:
            return web.Response(status=400, body=refusal.body, content_type="application/json")

    async def _session(self, request: web.Request, name: str) -> Session | None:
        if session := await read_session(request, self._sessions):
            return session
        if given := request.headers.get(mcp.SESSION_HEADER):
            # Hashed, since anyone who knows the id itself can use the session.
            digest = hashlib.sha256(ascii(given).encode()).hexdigest()[:32]
            return await self._sessions.join(f"mcp:{name}:{digest}", read_user(request))
        return None

    @contextlib.contextmanager
    def _ended_after(self, grace: float) -> Iterator[None]:
        task = asyncio.current_task()
        assert task
        self._under_way[task] = grace
        try:
            yield
        finally:
            del self._under_way[task]
