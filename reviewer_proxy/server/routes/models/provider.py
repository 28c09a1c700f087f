"""The provider's side of a model proxy: all the requests made for one client request."""

import contextlib
from collections.abc import AsyncIterator
from urllib.parse import quote

import aiohttp
import msgspec
from multidict import CIMultiDict

from reviewer_proxy.clients.backends import (
    HOP_BY_HOP,
    Backend,
    BackendError,
    end_to_end,
    uncompressed,
)
from reviewer_proxy.core.log import get_logger
from reviewer_proxy.protocols.http.calls import HttpRequest
from reviewer_proxy.protocols.llm.exchange import (
    Attempt,
    BrokenReply,
    Exchange,
    Json,
    Reply,
    StreamError,
)
from reviewer_proxy.protocols.llm.responses import ResponsesExchange
from reviewer_proxy.server.routes.models.client import ClientReply, ProviderError

_ABOUT_THE_BYTES = HOP_BY_HOP | {"content-length", "content-encoding"}
_LARGEST_REPLY = 128 * 2**20


class ProviderClient:
    def __init__(
        self, upstream: Backend, request: HttpRequest, exchange: Exchange, client: ClientReply
    ) -> None:
        self._upstream = upstream
        self._exchange = exchange
        self._client = client
        self._headers = uncompressed(request.headers)
        self._request = request
        self._last: Attempt | None = None

    async def first(self) -> Reply:
        return await self._fetch(self._exchange.body, None, live=True)

    async def ask(self, body: bytes, after: Attempt, *, live: bool) -> Reply:
        # Under the first request's key, a provider would replay the first answer.
        self._headers.popall("Idempotency-Key", None)
        reply = await self._fetch(body, after, live=live)
        if not reply.attempts:
            raise self._error("The model was asked again, and gave no draft.")
        return reply

    async def relay_and_read(self) -> Reply | None:
        """For shadow mode: the client gets every byte at once, and we read what we can."""
        async with self._post(self._exchange.body, redirects=True) as response:
            self._take_headers(response)
            reader = self._exchange.stream_reader() if self._is_stream(response) else None
            pieces = []
            try:
                async for piece in _pieces(response):
                    pieces.append(piece)
                    await self._client.write(piece, urgent=reader is not None)
            except aiohttp.ClientError:
                self._client.break_off()
                return None
        with contextlib.suppress(BrokenReply, StreamError):
            if reader is None:
                return self._exchange.read(b"".join(pieces))
            reader.feed(b"".join(pieces))
            return reader.finish()
        return None

    def missing_answers(self) -> list[Json]:
        exchange = self._exchange
        if self._last and isinstance(exchange, ResponsesExchange) and exchange.conversation:
            return exchange.missing_answers(self._last)
        return []

    async def send_missing_answers(self) -> None:
        assert isinstance(self._exchange, ResponsesExchange)
        root = self._request.path.rstrip("/").rpartition("/")[0]
        path = f"{root}/conversations/{quote(str(self._exchange.conversation), safe='')}/items"
        try:
            async with self._post(msgspec.json.encode({"items": self.missing_answers()}), path):
                pass
        except ProviderError as error:
            log = get_logger()
            log.warning("a conversation was left with unanswered calls", status=error.status)

    async def _fetch(self, body: bytes, after: Attempt | None, *, live: bool) -> Reply:
        async with self._post(body) as response:
            streams = self._is_stream(response)
            if after is None and streams:
                self._client.start_keeping_alive()
            if streams != self._client.streams:
                raise self._error("The provider streamed one draft and not another.")
            self._take_headers(response)
            try:
                if streams:
                    reply = await self._read_stream(response, after, live)
                else:
                    reply = self._exchange.read(await _whole(response))
            except StreamError as error:
                raise ProviderError(502, error.event) from None
            except BrokenReply as error:
                raise self._error(f"The provider's reply cannot be read: {error}.") from None
        self._last = reply.attempts[0] if reply.attempts else self._last
        return reply

    async def _read_stream(
        self, response: aiohttp.ClientResponse, after: Attempt | None, live: bool
    ) -> Reply:
        reader = self._exchange.stream_reader(after)
        try:
            async for piece in _pieces(response):
                reader.feed(piece)
                if live and (ready := reader.drain()):
                    await self._client.write(ready, urgent=reader.spoke)
            reply = reader.finish()
        finally:
            if live and (ready := reader.drain()):
                await self._client.write(ready, urgent=reader.spoke)
        if live:
            return reply
        kept = [msgspec.structs.replace(a, preface=reader.drain()) for a in reply.attempts]
        return msgspec.structs.replace(reply, attempts=kept)

    @contextlib.asynccontextmanager
    async def _post(
        self, body: bytes, path: str = "", *, redirects: bool = False
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        path = path or self._request.path
        request = HttpRequest("POST", path, self._request.query, self._headers, body)
        try:
            async with await self._upstream.send(request, "", decompress=True) as response:
                if response.status >= 400:
                    headers = end_to_end(response.headers, _ABOUT_THE_BYTES)
                    raise ProviderError(response.status, await response.read(), headers)
                if response.status >= 300 and not redirects:
                    # The client would follow it, and so leave the proxy.
                    raise self._error("The provider redirected the request; correct its `url`.")
                yield response
        except BackendError as error:
            raise self._error(f"`{self._upstream.name}` gave no answer.", error.status) from None
        except aiohttp.ClientConnectionResetError:
            raise  # It is our own client that has gone.
        except aiohttp.ClientError as error:
            status = self._upstream.broke_off(error).status
            raise self._error(f"`{self._upstream.name}` broke off its answer.", status) from None

    def _take_headers(self, response: aiohttp.ClientResponse) -> None:
        self._client.status = response.status
        self._client.headers = end_to_end(response.headers, _ABOUT_THE_BYTES)

    def _is_stream(self, response: aiohttp.ClientResponse) -> bool:
        kind = response.headers.get("Content-Type", "").lower()
        return "event-stream" in kind or ("json" not in kind and bool(self._exchange.get("stream")))

    def _error(self, message: str, status: int = 502) -> ProviderError:
        body = msgspec.json.encode(self._exchange.error(status, "provider_error", message))
        return ProviderError(status, body, CIMultiDict({"Content-Type": "application/json"}))


async def _whole(response: aiohttp.ClientResponse) -> bytes:
    if response.content.is_eof():
        return response.content.read_nowait()
    return b"".join([piece async for piece in _pieces(response)])


async def _pieces(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    async for piece in response.content.iter_any():
        if response.content.total_bytes > _LARGEST_REPLY:
            raise aiohttp.ClientPayloadError("the reply is too large")
        yield piece
