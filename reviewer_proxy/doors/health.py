"""`/healthz` and `/readyz`, on both ports and open to all."""

import asyncio
from collections.abc import Callable, Iterable

import sqlalchemy as sa
from aiohttp import web

from reviewer_proxy.domain.errors import Unavailable
from reviewer_proxy.doors.responses import json_response, problem
from reviewer_proxy.store.records import Store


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
