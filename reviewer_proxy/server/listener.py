"""Serves routes on one port, with `/healthz` and `/readyz`."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Iterable

import sqlalchemy as sa
from aiohttp import web

from reviewer_proxy.config.settings import ServerConfig
from reviewer_proxy.core.errors import SetupError, Unavailable
from reviewer_proxy.store.records import Store
from reviewer_proxy.web.responses import json_response, map_errors, problem


def bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        cause = (error.strerror or "").partition(" (while")[0]
        raise SetupError(
            f"cannot listen on {host}:{port}: {cause}. [server] sets the ports"
        ) from None


@contextlib.asynccontextmanager
async def listen(
    routes: Iterable[web.AbstractRouteDef],
    bound: socket.socket | None = None,
    settings: ServerConfig | None = None,
) -> AsyncIterator[str]:
    """Yields the base URL. By default it takes a free port on loopback."""
    bound, settings = bound or bind("127.0.0.1", 0), settings or ServerConfig()
    if option := getattr(socket, "TCP_USER_TIMEOUT", None):  # Drops a client that stops reading.
        bound.setsockopt(socket.IPPROTO_TCP, option, int(settings.client_seconds * 1000))
    application = web.Application(middlewares=[map_errors], client_max_size=settings.max_body_bytes)
    application.add_routes(routes)
    runner = web.AppRunner(
        application,
        access_log=None,
        # A call whose agent has hung up must not go on to run.
        handler_cancellation=True,
        # The backend gets the very bytes that came.
        auto_decompress=False,
        keepalive_timeout=settings.client_seconds,
        shutdown_timeout=settings.drain_seconds,
    )
    await runner.setup()
    try:
        await web.SockSite(runner, bound, ssl_context=_tls(settings), backlog=4096).start()
        yield settings.url(*bound.getsockname()[:2])
    finally:
        await runner.cleanup()


def _tls(settings: ServerConfig) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        problem = (
            f"server.tls_cert and tls_key must be PEM files with no password: {error.strerror}"
        )
        raise SetupError(problem) from None
    return context


class Health:
    def __init__(self, stores: Callable[[], Iterable[Store]]) -> None:
        self._stores = stores
        self._probe: asyncio.Task[bool] | None = None
        self.is_draining = False

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/healthz", self._alive), web.get("/readyz", self._ready)]

    async def _alive(self, request: web.Request) -> web.Response:
        return json_response({"status": "ok"})

    async def _ready(self, request: web.Request) -> web.Response:
        if self.is_draining:
            return problem(503, "The proxy is shutting down.")
        # One at a time, since anyone may ask.
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(self._stores_work())
        if not await asyncio.shield(self._probe):
            return problem(503, "The store cannot be used.")
        return json_response({"status": "ready"})

    async def _stores_work(self) -> bool:
        try:
            for store in [*self._stores()]:
                if store.is_failing:
                    return False
                await store.ask(lambda connection: connection.scalar(sa.select(1)))
        except Unavailable:
            return False
        return True
