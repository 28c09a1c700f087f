"""Serves a set of routes on one port."""

import contextlib
from collections.abc import AsyncIterator

from aiohttp import web

from reviewer_proxy.domain.errors import SetupError
from reviewer_proxy.doors.responses import json_response, map_errors

_DRAIN_SECONDS = 30


@contextlib.asynccontextmanager
async def listen(
    routes: list[web.RouteDef], host: str, port: int, max_body_bytes: int
) -> AsyncIterator[str]:
    """Yields the base URL."""
    application = web.Application(middlewares=[map_errors], client_max_size=max_body_bytes)
    application.add_routes([web.get("/healthz", _healthy), *routes])
    runner = web.AppRunner(
        application,
        access_log=None,
        # A call whose agent has hung up must not go on to run.
        handler_cancellation=True,
        # The backend gets the very bytes that came.
        auto_decompress=False,
        shutdown_timeout=_DRAIN_SECONDS,
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=1024).start()
        except OSError as error:
            raise SetupError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def _healthy(request: web.Request) -> web.Response:
    return json_response({"status": "ok"})
