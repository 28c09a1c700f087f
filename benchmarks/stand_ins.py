"""Servers inside a benchmark's own process, which it can watch and make fail."""

import asyncio
import contextlib
from typing import NamedTuple

import orjson
from aiohttp import web

from benchmarks.model_traffic import PATHS, reply
from benchmarks.processes import free_port

#: The scripted reviewer denies a call that holds this word.
FORBIDDEN = "contraband"


class StandIn:
    def __init__(self):
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self._is_stalling = False

    async def __aenter__(self):
        self._server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        await self._listen()
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        await self._server.shutdown(1)

    @contextlib.asynccontextmanager
    async def stalled(self):
        """It takes requests and acts on them, but never answers."""
        self._is_stalling = True
        try:
            yield
        finally:
            self._is_stalling = False

    @contextlib.asynccontextmanager
    async def dropped(self):
        """It cuts its connections, some with a request on them, and refuses new ones."""
        async with self.stalled():
            await asyncio.sleep(0.3)
            self._listener.close()
            await asyncio.sleep(0.05)  # For connections that were being accepted.
            for connection in self._server.connections:
                connection.force_close()
        try:
            yield
        finally:
            await self._listen()

    async def answer(self, request, body):
        raise NotImplementedError

    def on_unanswered(self, request):
        """Called for each request that will get no answer."""

    async def _listen(self):
        self._listener = await asyncio.get_running_loop().create_server(
            self._server, "127.0.0.1", self._port, backlog=4096
        )

    async def _handle(self, request):
        response = await self.answer(request, await request.read())
        if self._is_stalling:
            self.on_unanswered(request)
            await asyncio.Future()  # Until the connection closes.
        return response


class Run(NamedTuple):
    review_id: str | None
    tool: str
    body: bytes


class Backend(StandIn):
    """Runs whatever reaches it, and logs that before it answers."""

    def __init__(self):
        super().__init__()
        self.log = []
        #: The review ids of the calls that ran and got no answer.
        self.lost = set()

    async def answer(self, request, body):
        self.log.append(Run(request.headers.get("X-Reviewer-Review-Id"), request.path[1:], body))
        return web.json_response({"status": "done"})

    def on_unanswered(self, request):
        self.lost.add(request.headers.get("X-Reviewer-Review-Id"))


class Reviewer(StandIn):
    @property
    def settings(self):
        return f'[reviewer]\nmodel = "scripted"\nbase_url = "{self.url}/v1"\n'

    async def answer(self, request, body):
        verdict = {"verdict": "approve", "risk": 0.0, "feedback": ""}
        if FORBIDDEN.encode() in body:
            verdict = {"verdict": "deny", "risk": 1.0, "feedback": "That is not allowed."}
        message = {"role": "assistant", "content": orjson.dumps(verdict).decode()}
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})


class Provider(StandIn):
    """The agent's model. It refunds the order named last, and streams for `?seconds=`."""

    #: How many streams are open now, and the fewest since this was last set.
    streams = least_streams = 0

    async def answer(self, request, body):
        start = body.rindex(b"Refund A") + len("Refund ")
        order = body[start : start + 8].decode()
        if "seconds" not in request.query:
            whole = reply(PATHS["chat"], order, False)
            return web.Response(body=whole, content_type="application/json")
        events = list(reply(request.path, order, True))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        self.streams += 1
        try:
            await response.prepare(request)
            for event in events:
                await asyncio.sleep(float(request.query["seconds"]) / len(events))
                await response.write(event)
        except ConnectionError:
            pass  # The proxy has hung up, which its client will report.
        finally:
            self.streams -= 1
            self.least_streams = min(self.least_streams, self.streams)
        return response
