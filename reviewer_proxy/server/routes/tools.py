"""`/tools/NAME/...`: reviews any HTTP request, and relays it unchanged if it is approved."""

import time
from collections.abc import Mapping
from functools import partial

import msgspec
from aiohttp import web
from multidict import CIMultiDict

from reviewer_proxy.clients.backends import Backend
from reviewer_proxy.core.calls import Draft
from reviewer_proxy.core.toolset import NO_TOOLSET
from reviewer_proxy.engine.engine import Engine
from reviewer_proxy.engine.review import ReviewRequest
from reviewer_proxy.protocols.http.calls import HttpRequest, read_call
from reviewer_proxy.server.routes.http_watcher import HttpWatcher
from reviewer_proxy.server.routes.relay import Relay
from reviewer_proxy.web.requests import read_session, read_target, read_user
from reviewer_proxy.web.responses import rejection

_READABLE = ("gzip", "deflate", "identity")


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
            outgoing = _in_readable_encodings(outgoing)
        limit, in_body = self.max_result_bytes, backend.receipts_in_body
        watcher = partial(HttpWatcher, limit=limit, receipt_in_body=in_body)
        relay = Relay(request, outgoing, backend, watcher)
        review = await self.engine.submit(asked, relay.send)
        return rejection(review) if relay.response is None else await relay.finish()


def _in_readable_encodings(request: HttpRequest) -> HttpRequest:
    """Stop the backend choosing a compression in which rules could not read its result."""
    offered = request.headers.get("Accept-Encoding", "identity").split(",")
    readable = [each.strip() for each in offered if each.strip().lower().startswith(_READABLE)]
    if len(readable) == len(offered):
        return request
    headers = CIMultiDict(request.headers)
    headers["Accept-Encoding"] = ", ".join(readable) or "identity"
    return msgspec.structs.replace(request, headers=headers)
