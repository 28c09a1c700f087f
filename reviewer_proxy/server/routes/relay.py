"""Streams a backend's response to the agent, and learns what came of the call."""

import asyncio
import contextlib
import re
from collections.abc import Callable
from typing import Protocol

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from reviewer_proxy.clients.backends import REVIEW_ID_HEADER, Backend, BackendError, end_to_end
from reviewer_proxy.core.outcome import Outcome
from reviewer_proxy.engine.results import Release
from reviewer_proxy.protocols.http.calls import HttpRequest
from reviewer_proxy.receipts.check import ResultCheck
from reviewer_proxy.server.routes.http_watcher import HttpWatcher, add_receipt
from reviewer_proxy.web.responses import problem

_LAST_BYTES_SECONDS = 0.05
_HOLD_SECONDS = 0.5
_STREAMED = re.compile("stream|ndjson|jsonl|-seq")


class Watcher(Protocol):
    """Sees a response's body go by, may add a receipt to it, and says what came of the call."""

    #: The largest body that is worth waiting for, to see it whole before any of it goes out.
    hold_bytes: int

    @property
    def is_complete(self) -> bool:
        """Whether the agent will take what has come so far as its result."""

    def add(self, piece: bytes) -> bytes:
        """Returns what may go out now."""

    def rest(self) -> bytes:
        """What `add` has kept back."""

    def amend(self, headers: CIMultiDict[str], whole: bytes | None) -> bytes | None:
        """Just before the headers go out. `whole` is the body, unless it is to be streamed."""

    def discard(self) -> None: ...

    def outcome(self) -> Outcome: ...


Watching = Callable[[aiohttp.ClientResponse, ResultCheck | None], Watcher]


class Relay:
    def __init__(
        self,
        request: web.Request,
        outgoing: HttpRequest,
        backend: Backend,
        watching: Watching = HttpWatcher,
    ) -> None:
        self._request = request
        self._outgoing = outgoing
        self._backend = backend
        self._watching = watching
        self.response: web.StreamResponse | None = None
        self._last_bytes = b""

    async def respond(self) -> web.StreamResponse:
        """For a request that needs no review."""
        await self.send(None)
        return await self.finish()

    async def finish(self) -> web.StreamResponse:
        """Call once the outcome is recorded, which it must be before the agent's next call."""
        assert self.response is not None
        if self._last_bytes:
            await self.response.write(self._last_bytes)
        return self.response

    async def send(self, release: Release | None) -> Outcome:
        review_id, check = (release.review_id, release.check) if release else ("", None)
        reviewed = CIMultiDict({REVIEW_ID_HEADER: review_id} if review_id else {})
        try:
            upstream = await self._backend.send(self._outgoing, review_id)
        except BackendError as error:
            if check and (receipt := check.text_for(error.outcome)):
                add_receipt(reviewed, receipt)
            self.response = problem(error.status, str(error), reviewed)
            return error.outcome

        async with upstream:
            headers = end_to_end(upstream.headers)
            headers.update(reviewed)
            watcher = self._watching(upstream, check)
            start = await _start_of(upstream, watcher.hold_bytes)
            ready = watcher.add(start)
            if upstream.content.at_eof() and not upstream.content.exception():
                body = watcher.amend(headers, ready + watcher.rest())
                if body != start:
                    headers.popall("Content-Length", None)
                self.response = web.Response(
                    status=upstream.status, reason=upstream.reason, headers=headers, body=body
                )
            else:
                watcher.amend(headers, None)
                self.response = web.StreamResponse(
                    status=upstream.status, reason=upstream.reason, headers=headers
                )
                await self._stream(upstream, self.response, watcher, ready)
            return watcher.outcome()

    async def _stream(
        self,
        upstream: aiohttp.ClientResponse,
        response: web.StreamResponse,
        watcher: Watcher,
        ready: bytes,
    ) -> None:
        try:
            await response.prepare(self._request)
            while not watcher.is_complete:
                await response.write(ready)
                ready = watcher.add(await upstream.content.readany())
                if upstream.content.at_eof() and not upstream.content.exception():
                    self._last_bytes = ready + watcher.rest()
                    return
            self._last_bytes = ready + await _rest(upstream)
        except (aiohttp.ClientError, ConnectionError):
            # Ending the response in good order would pass half a body off as the whole.
            watcher.discard()
            if transport := self._request.transport:
                transport.close()


async def _start_of(upstream: aiohttp.ClientResponse, hold_bytes: int) -> bytes:
    """The whole body, if it is here already, or is small enough and comes soon. Else its start."""
    content, pieces = upstream.content, []
    with contextlib.suppress(TimeoutError, aiohttp.ClientError):
        if content.is_eof():
            return content.read_nowait()
        is_small = hold_bytes and (upstream.content_length or 0) <= hold_bytes
        if is_small and not _STREAMED.search(upstream.content_type):
            async with asyncio.timeout(_HOLD_SECONDS):
                while hold_bytes >= 0 and (piece := await content.readany()):
                    pieces.append(piece)
                    hold_bytes -= len(piece)
    return b"".join(pieces)


async def _rest(upstream: aiohttp.ClientResponse) -> bytes:
    """Reading to the end, if it comes at once, keeps the connection for the next call."""
    with contextlib.suppress(TimeoutError, aiohttp.ClientError):
        async with asyncio.timeout(_LAST_BYTES_SECONDS):
            return await upstream.content.read()
    return b""
