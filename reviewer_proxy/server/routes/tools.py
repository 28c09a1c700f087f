"""`/tools/NAME/...`: reviews any HTTP request, and relays it unchanged if it is approved."""

import time
from collections.abc import Mapping

import aiohttp
import msgspec
from aiohttp import web
from multidict import CIMultiDict

from reviewer_proxy.clients.backends import Backend
from reviewer_proxy.clients.results import ResultCopy, in_readable_encodings
from reviewer_proxy.core.calls import Draft
from reviewer_proxy.core.outcome import SHORT_RESULT
from reviewer_proxy.core.toolset import NO_TOOLSET
from reviewer_proxy.engine.engine import Engine
from reviewer_proxy.engine.review import ReviewRequest
from reviewer_proxy.protocols.http.calls import read_call
from reviewer_proxy.receipts.check import ResultCheck
from reviewer_proxy.server.routes.relay import Relay, add_receipt
from reviewer_proxy.web.requests import read_session, read_target, read_user
from reviewer_proxy.web.responses import rejection

_ABOUT_THE_BYTES = ("Content-Encoding", "ETag", "Content-MD5", "Content-Digest", "Repr-Digest")
_SHORT_PAGE = 32_768
_BODY_KEY = b'"reviewer_receipt":'


class ToolResult(ResultCopy):
    def __init__(
        self, response: aiohttp.ClientResponse, limit: int, check: ResultCheck, *, in_body: bool
    ) -> None:
        is_checked = response.status >= 400 or check.checks_body
        # With no contract, only a short body or a page can be seen to be an error.
        short = min(limit, _SHORT_PAGE if response.content_type == "text/html" else SHORT_RESULT)
        super().__init__(response, limit if is_checked or check.is_remembered else short)
        if check.shows_receipts:
            self.hold_bytes = limit if is_checked else short if response.content_length else 0
        self._check = check
        self._in_body = in_body

    def amend(self, headers: CIMultiDict[str], whole: bytes | None) -> bytes | None:
        if whole is None and self._response.status < 400:
            return None
        outcome = self.outcome()
        # The bytes, where they are the text's own, save encoding it again.
        receipt = self._check.text_for(outcome, whole if self.is_plain_utf8 else None)
        if not receipt:
            return whole
        add_receipt(headers, receipt)
        if not self._in_body or whole is None or outcome.text is None:
            return whole
        for name in _ABOUT_THE_BYTES:
            headers.popall(name, None)
        amended = _with_receipt(outcome.text, receipt)
        return amended.encode(self._response.charset or "utf-8", "backslashreplace")


def _with_receipt(text: str, receipt: str) -> str:
    """JSON stays JSON, with the result's own text inside it unchanged."""
    try:
        value = bytes(msgspec.json.decode(text, type=msgspec.Raw))
    except (msgspec.DecodeError, RecursionError):
        return f"{text}\n\n{receipt}"
    members = value[1:-1] if value.startswith(b"{") else b'"result":' + value
    added = _BODY_KEY + msgspec.json.encode(receipt)
    return (b"{%s}" % (members + b"," + added if members.strip() else added)).decode()


class ToolProxy(msgspec.Struct, frozen=True):
    backends: Mapping[str, Backend]
    engine: Engine
    max_result_bytes: int

    def routes(self) -> list[web.RouteDef]:
        return [web.route("*", r"/tools/{rest:[\s\S]*}", self.handle)]

    async def handle(self, request: web.Request) -> web.StreamResponse:
        backend, outgoing = await read_target(request, "/tools/", self.backends)
        received = time.perf_counter()
        session = await read_session(request, self.engine.sessions)
        if backend.api:
            toolset = backend.api.toolset
        elif session:
            # The agent's names for its tools need not be the backend's paths.
            toolset = msgspec.structs.replace(session.toolset, closed=False)
        else:
            toolset = NO_TOOLSET
        call = read_call(outgoing, backend.api, toolset, request.client_max_size)
        asked = ReviewRequest(
            door="tools",
            backend=backend.name,
            needs_approval=backend.requires_approval,
            drafts=(Draft((call,)),),
            toolset=toolset,
            session=session,
            user=read_user(request),
            received=received,
        )
        if session or self.engine.pipeline.monitor.checks(backend.name, call, toolset):
            outgoing = in_readable_encodings(outgoing)

        def watcher(response: aiohttp.ClientResponse, check: ResultCheck | None) -> ToolResult:
            assert check
            limit = self.max_result_bytes
            return ToolResult(response, limit, check, in_body=backend.receipts_in_body)

        relay = Relay(request, outgoing, backend, watcher)
        review = await self.engine.submit(asked, relay.send)
        return rejection(review) if relay.response is None else await relay.finish()
