"""Streams a backend's response to the agent, keeping a bounded copy for the session."""

import aiohttp
from aiohttp import web

from reviewer_proxy.domain.outcome import Outcome
from reviewer_proxy.doors.responses import problem
from reviewer_proxy.upstream.backends import REVIEW_ID_HEADER, Backend, BackendError, end_to_end
from reviewer_proxy.upstream.results import ResultCopy, in_readable_encodings
from reviewer_proxy.wire.http_call import HttpRequest


class Relay:
    def __init__(
        self, request: web.Request, outgoing: HttpRequest, backend: Backend, keep_bytes: int
    ) -> None:
        self._request = request
        self._outgoing = in_readable_encodings(outgoing) if keep_bytes else outgoing
        self._backend = backend
        self._keep_bytes = keep_bytes
        self.response: web.StreamResponse | None = None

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
            copy = ResultCopy(upstream, self._keep_bytes)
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
        self, upstream: aiohttp.ClientResponse, response: web.StreamResponse, copy: ResultCopy
    ) -> None:
        try:
            await response.prepare(self._request)
            async for piece in upstream.content.iter_any():
                await response.write(copy.add(piece))
        except (aiohttp.ClientError, ConnectionError):
            # Ending the response in good order would pass half a body off as the whole.
            copy.discard()
            if transport := self._request.transport:
                transport.close()
