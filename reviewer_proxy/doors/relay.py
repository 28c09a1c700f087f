"""Streams a backend's response to the agent, and learns what came of the call."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Protocol

import aiohttp
from aiohttp import web

from reviewer_proxy.domain.outcome import Outcome
from reviewer_proxy.doors.responses import problem
from reviewer_proxy.upstream.backends import REVIEW_ID_HEADER, Backend, BackendError, end_to_end
from reviewer_proxy.upstream.results import ResultCopy
from reviewer_proxy.wire.http_call import HttpRequest

_LAST_BYTES_SECONDS = 0.05


class Watcher(Protocol):
    """Sees a response's body go by, and says what came of the call."""

    @property
    def is_complete(self) -> bool:
        """Whether the agent will take what has come so far as its result."""

    def add(self, piece: bytes) -> bytes: ...

    def discard(self) -> None: ...

    def outcome(self) -> Outcome: ...


class Relay:
    def __init__(
        self,
        request: web.Request,
        outgoing: HttpRequest,
        backend: Backend,
        watch: Callable[[aiohttp.ClientResponse], Watcher] = ResultCopy,
    ) -> None:
        self._request = request
        self._outgoing = outgoing
        self._backend = backend
        self._watch = watch
        self.response: web.StreamResponse | None = None

    async def respond(self) -> web.StreamResponse:
        """For a request that needs no review."""
        await self.send("")
        assert self.response is not None
        return self.response

    async def send(self, review_id: str, draft: int = 0, position: int = 0) -> Outcome:
        reviewed = {REVIEW_ID_HEADER: review_id} if review_id else {}
        try:
            upstream = await self._backend.send(self._outgoing, review_id)
        except BackendError as error:
            self.response = problem(error.status, str(error), reviewed)
            return error.outcome

        async with upstream:
            headers = end_to_end(upstream.headers)
            headers.update(reviewed)
            copy = self._watch(upstream)
            if upstream.content.is_eof() and not upstream.content.exception():
                body = copy.add(upstream.content.read_nowait())
                self.response = web.Response(
                    status=upstream.status, reason=upstream.reason, headers=headers, body=body
                )
            else:
                self.response = web.StreamResponse(
                    status=upstream.status, reason=upstream.reason, headers=headers
                )
                await self._stream(upstream, self.response, copy)
            return copy.outcome()

    async def _stream(
        self, upstream: aiohttp.ClientResponse, response: web.StreamResponse, copy: Watcher
    ) -> None:
        try:
            await response.prepare(self._request)
            async for piece in upstream.content.iter_any():
                copy.add(piece)
                if copy.is_complete:
                    # The outcome must be known by the time the agent makes its next call.
                    await response.write(piece + await _rest(upstream))
                    return
                await response.write(piece)
        except (aiohttp.ClientError, ConnectionError):
            # Ending the response in good order would pass half a body off as the whole.
            copy.discard()
            if transport := self._request.transport:
                transport.close()


async def _rest(upstream: aiohttp.ClientResponse) -> bytes:
    """Reading to the end, if it comes at once, keeps the connection for the next call."""
    with contextlib.suppress(TimeoutError, aiohttp.ClientError):
        async with asyncio.timeout(_LAST_BYTES_SECONDS):
            return await upstream.content.read()
    return b""
