"""The client's side of a model proxy: one response, begun as late as it can be.

Until it begins, a failure can still be an HTTP status, which SDKs understand best.
"""

import asyncio
import contextlib

import msgspec
from aiohttp import web
from multidict import CIMultiDict

from reviewer_proxy.clients.backends import REVIEW_ID_HEADER
from reviewer_proxy.engine.redrafts import ModelFailed
from reviewer_proxy.protocols.llm.exchange import Exchange, Json, Reply

# A forced call has no text to stream, and its refusal should be a 422 if at all possible.
_FORCED_TIMEOUT_SECONDS = 10


class ProviderError(ModelFailed):
    """The provider's own error: an HTTP response, or with no headers an event of its stream."""

    def __init__(self, status: int, body: bytes, headers: CIMultiDict[str] | None = None) -> None:
        self.status = status
        self.body = body
        self.headers = headers


class ClientReply:
    def __init__(
        self, request: web.Request, exchange: Exchange, review_id: str, keep_alive: float
    ) -> None:
        self._request = request
        self._exchange = exchange
        self._review_id = review_id
        self._interval = keep_alive
        self._response: web.StreamResponse | None = None
        self._preamble = b""
        self._was_idle = True
        self._keep_alive_task: asyncio.Task[None] | None = None
        self.streams = False
        #: Those of the provider's latest answer, whose rate limits are the current ones.
        self.status, self.headers = 200, CIMultiDict[str]()

    def start_keeping_alive(self) -> None:
        self.streams = True
        self._keep_alive_task = asyncio.create_task(self._keep_alive())

    def stop_keeping_alive(self) -> None:
        if self._keep_alive_task:
            self._keep_alive_task.cancel()
            # Its traceback leads back here, and that cycle would keep the whole request in memory.
            self._keep_alive_task = None

    async def write(self, data: bytes, *, urgent: bool = True) -> None:
        if self._response is None and not urgent:
            self._preamble += data
            return
        if self._response is None:
            self._response = web.StreamResponse(status=self.status, headers=self._headers(True))
            data = self._preamble + data
            await self._response.prepare(self._request)
        if data:
            self._was_idle = False
            await self._response.write(data)

    async def finish(self, rest: bytes, reply: Reply | None = None) -> web.StreamResponse:
        if self._response is not None:
            await self._response.write_eof(rest)
            return self._response
        reviewed = reply is None or any(attempt.draft.calls for attempt in reply.attempts)
        body, headers = self._preamble + rest, self._headers(reviewed)
        return web.Response(status=self.status, headers=headers, body=body)

    async def refuse(self, status: int, code: str, message: str) -> web.StreamResponse:
        error = self._exchange.error(status, code, message)
        if self._response is not None:
            return await self.finish(self._exchange.error_event(error))
        headers = {REVIEW_ID_HEADER: self._review_id}
        headers |= {"x-should-retry": "false"} if status < 500 else {}
        return web.json_response(error, status=status, headers=headers)

    async def pass_on(self, error: ProviderError) -> web.StreamResponse:
        if error.headers is None:
            return await self.finish(error.body)
        if self._response is None:
            return web.Response(status=error.status, headers=error.headers, body=error.body)
        return await self.finish(self._exchange.error_event(self._as_json(error)))

    def break_off(self) -> None:
        """End the connection as the provider did, in the middle of things."""
        if self._request.transport:
            self._request.transport.close()

    def _as_json(self, error: ProviderError) -> Json:
        with contextlib.suppress(msgspec.DecodeError):
            body = msgspec.json.decode(error.body, type=Json)
            if isinstance(body.get("error"), dict):
                return body
        said = error.body[:500].decode(errors="replace")
        return self._exchange.error(error.status, "provider_error", f"HTTP {error.status}: {said}")

    def _headers(self, reviewed: bool) -> CIMultiDict[str]:
        if reviewed:
            self.headers[REVIEW_ID_HEADER] = self._review_id
        return self.headers

    async def _keep_alive(self) -> None:
        await asyncio.sleep(self._interval)
        if self._exchange.forces_call and self._response is None:
            await asyncio.sleep(_FORCED_TIMEOUT_SECONDS)
        with contextlib.suppress(ConnectionError):
            while True:
                if self._was_idle:
                    await self.write(self._exchange.keep_alive)
                self._was_idle = True
                await asyncio.sleep(self._interval)
